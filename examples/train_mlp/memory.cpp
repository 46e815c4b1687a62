#include "examples/train_mlp/memory.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <fmt/core.h>

#include "core/base/memory_limit.h"
#include "examples/trainer/footprint.h"

namespace {

using tutti::nn::Shard;

double largest_layer(const Widths& widths) {
  double largest = 0;
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    largest = std::max(largest, static_cast<double>(widths[layer - 1]) * widths[layer]);
  }
  return largest;
}

}  // namespace

void check_layers_fit(const Widths& widths) {
  const tutti::detail::MemoryLimit limit = tutti::detail::memory_limit();
  const auto bytes = static_cast<std::uint64_t>(largest_layer(widths)) * sizeof(float);
  if (bytes <= limit.bytes) return;
  throw std::runtime_error(
      fmt::format("one layer would take {} MiB of memory, but {} allows {} MiB", bytes >> 20,
                  limit.source, limit.bytes >> 20));
}

void check_run_fits(const tutti::Communicator& world, const Flags& flags, const Widths& widths,
                    std::size_t samples, Shard shard) {
  const std::size_t ranks = std::max(flags.virtual_ranks, world.size());
  const std::size_t rows_per_rank = (samples + ranks - 1) / ranks;
  const std::size_t batch = std::min(flags.batch_size, rows_per_rank);
  const bool trains = samples > 0 && flags.epochs > 0 && flags.max_steps > 0;
  const bool steps_twice = flags.max_steps > 1 && (flags.epochs > 1 || batch < rows_per_rank);

  // All in floats, on one rank.
  const auto parameters =
      std::inner_product(widths.begin() + 1, widths.end(), widths.begin(), 0.0, std::plus(),
                         [](double outputs, double inputs) { return outputs * (inputs + 1); });
  const double slice = parameters / world.size();
  const int moment_count = flags.optimizer != "sgd" ? 2 : flags.momentum != 0 ? 1 : 0;
  const double moments = trains ? moment_count * (shard == Shard::None ? parameters : slice) : 0;
  // The backward pass needs each layer's output, and the widest is held before and after its ReLU.
  const double row = std::accumulate(widths.begin(), widths.end(), 0.0) +
                     *std::max_element(widths.begin() + 1, widths.end());
  const double activations = trains ? row * batch : 0;

  const Footprint footprint(world);
  // The moments come into being only after the first backward pass.
  const double floats =
      footprint.weights_and_gradients(shard, parameters, largest_layer(widths), trains) +
      (steps_twice ? moments + activations : std::max(moments, activations));
  const bool blames_batch = activations > floats / 2;
  const std::string what = blames_batch ? fmt::format("training on batches of {} samples", batch)
                                        : fmt::format("{} a model of {:.0f} or more parameters",
                                                      trains ? "training" : "loading", parameters);
  const char* remedy = blames_batch ? "Lower --batch-size or --hidden."
                                    : "Lower --hidden, or give --shard full and more hosts.";
  footprint.require(floats, what, remedy);
}

void check_hidden_layers_fit(const tutti::Communicator& world, const Flags& flags, Shard shard) {
  if (!flags.hidden_is_given) return;
  check_run_fits(world, flags, choose_widths({.features = 1, .classes = {""}}, flags, {}), 1,
                 shard);
}
