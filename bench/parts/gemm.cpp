// Tutti's matrix product beside oneDNN's and OpenBLAS's, on one thread. They take turns on the same
// operands, and their results must agree. Prints a JSON object that describes the libraries, and
// then one for each pass of each layer, with each library's seconds in each round.
//
//   bench_gemm LIBRARY_FOLDER avx512|avx2 ROUNDS LAYER...
//
// A layer is one of these:
//
//   linear:ROWS,INPUTS,OUTPUTS      with weights [outputs, inputs], as nn::Linear has them
//   projection:ROWS,INPUTS,OUTPUTS  with weights [inputs, outputs], as GPT-2 has them
//   attention:LENGTH,WIDTH,HEADS    causal, for one sequence

#include <algorithm>
#include <iostream>
#include <regex>
#include <stdexcept>
#include <string>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <tutti/nn.h>

#include "bench/parts/gemm_peers.h"
#include "core/base/stopwatch.h"
#include "nn/kernels/cpu/loops.h"
#include "nn/tensor/launch.h"

namespace tutti::bench {
namespace {

using detail::InstructionSet;
using nn::Tensor;
using nn::detail::data_of;
using nn::detail::Gemm;
using nn::detail::Matrices;

/// Products that are timed together.
struct Pass {
  std::string name;
  Tensor result;
  std::vector<Gemm> products;
};

struct Layer {
  std::vector<Tensor> operands;
  std::vector<Pass> passes;
};

Tensor random_matrix(std::int64_t rows, std::int64_t columns) {
  return nn::uniform({rows, columns}, -1, 1);
}

Matrices flipped(Matrices matrix) {
  matrix.transposed = !matrix.transposed;
  return matrix;
}

Pass one_product(std::string name, Matrices a, Matrices b, std::int64_t m, std::int64_t n,
                 std::int64_t k) {
  const Tensor result = nn::zeros({m, n});
  return {std::move(name), result, {{data_of(result), a, b, nullptr, m, n, k}}};
}

Layer dense_layer(std::int64_t rows, std::int64_t inputs, std::int64_t outputs, bool is_linear) {
  const std::vector operands = {random_matrix(rows, inputs), random_matrix(rows, outputs),
                                random_matrix(inputs, outputs)};
  const Matrices x{data_of(operands[0]), inputs};
  const Matrices gradient{data_of(operands[1]), outputs};
  const Matrices weight{data_of(operands[2]), is_linear ? inputs : outputs, is_linear};
  return {
      operands,
      {one_product("forward", x, weight, rows, outputs, inputs),
       one_product("input gradient", gradient, flipped(weight), rows, inputs, outputs),
       is_linear ? one_product("weight gradient", flipped(gradient), x, outputs, inputs, rows)
                 : one_product("weight gradient", flipped(x), gradient, inputs, outputs, rows)}};
}

/// The products of nn/ops/attention.cpp, on the slices of one projection.
Layer attention_layer(std::int64_t length, std::int64_t width, std::int64_t heads) {
  const std::int64_t features = width / heads;
  const std::int64_t step = length > 256 ? 64 : 32;
  const std::vector operands = {random_matrix(length, 3 * width), random_matrix(length, width),
                                random_matrix(step, length), random_matrix(step, length)};
  Pass forward{"forward", nn::zeros({length, width}), {}};
  Pass backward{"backward", nn::zeros({3, length, width}), {}};
  for (std::int64_t column = 0; column < heads * features; column += features) {
    for (std::int64_t first = 0; first < length; first += step) {
      const std::int64_t queries = std::min(step, length - first);
      const std::int64_t keys = first + queries;
      const float* head = data_of(operands[0]) + column;
      const Matrices query{head + first * 3 * width, 3 * width};
      const Matrices key{head + width, 3 * width};
      const Matrices value{head + 2 * width, 3 * width};
      const Matrices by_out{data_of(operands[1]) + first * width + column, width};
      const Matrices weights{data_of(operands[2]), keys};
      const Matrices by_scores{data_of(operands[3]), keys};
      const auto scores = [&](const Tensor& out, Matrices a, Matrices b) {
        return Gemm{data_of(out), a, flipped(b), nullptr, queries, keys, features};
      };
      const auto by_query = [&](const Pass& pass, Matrices a, Matrices b) {
        float* out = data_of(pass.result) + first * width + column;
        return Gemm{out, a, b, nullptr, queries, features, keys, 1, width};
      };
      const auto by_key = [&](int index, Matrices a, Matrices b) {
        float* out = data_of(backward.result) + index * length * width + column;
        return Gemm{out, flipped(a), b, nullptr, keys, features, queries, 1, width, 0, true};
      };
      forward.products.insert(forward.products.end(),
                              {scores(operands[2], query, key), by_query(forward, weights, value)});
      backward.products.insert(backward.products.end(),
                               {scores(operands[2], query, key), scores(operands[3], by_out, value),
                                by_query(backward, by_scores, key), by_key(1, by_scores, query),
                                by_key(2, weights, by_out)});
    }
  }
  return {operands, {forward, backward}};
}

Layer make_layer(const std::string& text) {
  const std::string number = "([1-9][0-9]{0,5})";
  const std::regex form(fmt::format("(linear|projection|attention):{0},{0},{0}", number));
  std::smatch parts;
  if (!std::regex_match(text, parts, form)) {
    throw std::invalid_argument(fmt::format(
        "'{}' is no layer. Write linear, projection or attention and three lengths, as in "
        "linear:64,784,256.",
        text));
  }
  const auto length = [&](int index) { return std::stoll(parts[index + 2]); };
  if (parts[1] != "attention")
    return dense_layer(length(0), length(1), length(2), parts[1] == "linear");
  if (length(1) % length(2) != 0)
    throw std::invalid_argument(fmt::format("in '{}', the heads must divide the width", text));
  return attention_layer(length(0), length(1), length(2));
}

using Calls = std::vector<std::function<void()>>;

double seconds_of(const Calls& calls, int repeats) {
  const auto start = detail::Clock::now();
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const auto& call : calls) call();
  }
  return Seconds(detail::Clock::now() - start).count() / repeats;
}

/// The first library's result is the reference.
nlohmann::json measure(const Pass& pass, const std::vector<GemmLibrary>& libraries, int rounds) {
  constexpr double kShortestTurn = 0.005;
  const auto squares = [](const Tensor& x) { return nn::sum(x * x).item(); };
  std::vector<Calls> calls(libraries.size());
  Tensor expected;
  for (std::size_t index = 0; index < libraries.size(); ++index) {
    for (const Gemm& product : pass.products)
      calls[index].push_back(libraries[index].prepare(product));
    nn::detail::fill_into(pass.result, 0);
    seconds_of(calls[index], 1);
    if (index == 0) expected = pass.result.clone();
    // Sums in another order differ by some millionths.
    if (!(squares(pass.result - expected) < 1e-9 * squares(expected))) {
      throw std::runtime_error(
          fmt::format("{} and Tutti disagree on the {}", libraries[index].name, pass.name));
    }
  }

  double flop = 0;
  for (const Gemm& product : pass.products) flop += 2.0 * product.m * product.n * product.k;
  // At about 100 GFLOP/s.
  const int repeats = 1 + static_cast<int>(kShortestTurn / (flop / 1e11 + 1e-7));
  nlohmann::json row = {{"pass", pass.name}, {"flop", flop}};
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < libraries.size(); ++turn) {
      const std::size_t index = (round + turn) % libraries.size();
      row["seconds"][libraries[index].name].push_back(seconds_of(calls[index], repeats));
    }
  }
  return row;
}

void run(const std::string& folder, const std::string& set_name, int rounds,
         const std::vector<std::string>& layers) {
  const InstructionSet set = set_name == "avx2" ? InstructionSet::Avx2 : InstructionSet::Avx512;
  detail::limit_instruction_set(set);
  if (detail::instruction_set() != set || (set_name != "avx2" && set_name != "avx512")) {
    throw std::invalid_argument(fmt::format(
        "cannot run '{}'. Name avx512 or avx2, and one that this processor has.", set_name));
  }
  nn::set_num_threads(1);
  std::vector<GemmLibrary> libraries = load_gemm_peers(folder, set);
  nlohmann::json descriptions;
  for (const GemmLibrary& peer : libraries) descriptions[peer.name] = peer.description;
  std::cout << descriptions << '\n';

  const auto prepare = [](const Gemm& product) { return [=] { nn::detail::run_on_cpu(product); }; };
  libraries.insert(libraries.begin(), {"tutti", "", prepare});
  for (const std::string& name : layers) {
    const Layer layer = make_layer(name);
    for (const Pass& pass : layer.passes) {
      nlohmann::json row = measure(pass, libraries, rounds);
      row["layer"] = name;
      std::cout << row << '\n';
    }
  }
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  if (argc < 5) {
    std::cerr << "usage: bench_gemm LIBRARY_FOLDER avx512|avx2 ROUNDS LAYER...\n";
    return 2;
  }
  tutti::bench::run(argv[1], argv[2], std::max(1, std::stoi(argv[3])), {argv + 4, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
