#include "bench/collectives/measure.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>

#include "bench/collectives/baseline.h"
#include "bench/collectives/values.h"
#include "core/base/arithmetic.h"
#include "core/device/device.h"

namespace tutti::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kLoopSeconds = 0.004;
constexpr int kMaxIterations = 20000;
using detail::kCacheLine;

double seconds_since(Clock::time_point start) { return Seconds(Clock::now() - start).count(); }

double quantile(std::vector<double> values, double fraction) {
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(fraction * values.size());
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

class Memory {
 public:
  Memory(const Communicator& world, std::size_t bytes, bool shared, Device device) {
    if (shared || !device.is_cpu()) {
      allocated_ = world.allocate<std::byte>(bytes, device);
    } else {
      ordinary_.resize(bytes);
    }
  }

  View view(std::size_t count, DType dtype) {
    void* data = ordinary_.empty() ? allocated_.data() : ordinary_.data();
    return {data, count, dtype, allocated_.device()};
  }

 private:
  std::vector<std::byte> ordinary_;
  Buffer<std::byte> allocated_;
};

/// A call's buffers, and what a program does with them around the call.
class Workload {
 public:
  Workload(const Communicator& world, const Case& call, bool shared, Device device)
      : output_memory_(world, call.count * size_of(call.dtype), shared, device),
        input_memory_(world, call.in_place ? 0 : call.count * size_of(call.dtype), shared, device),
        input_((call.in_place ? output_memory_ : input_memory_).view(call.input_count, call.dtype)),
        output_(output_memory_.view(call.output_count, call.dtype)) {
    for (int value = 0; value < 2; ++value) {
      const std::vector<std::byte> element = encode(call.dtype, value + 1);
      for (std::size_t at = 0; at < kCacheLine; ++at) {
        lines_[value][at] = element[at % element.size()];
      }
    }
  }

  const View& input() const { return input_; }
  View output() const { return output_; }

  /// Plain stores, as a computation makes: a large memset would bypass the cache.
  [[gnu::noinline]] void write(const View& input, int iteration) const {
    if (!input.device().is_cpu()) return;
    const auto line = lines_[iteration % 2];
    auto* bytes = static_cast<std::byte*>(input.data());
    const std::size_t size = input.size_bytes();
    const std::size_t whole = size / kCacheLine * kCacheLine;
    for (std::size_t at = 0; at < whole; at += kCacheLine) {
      std::memcpy(bytes + at, line.data(), kCacheLine);
    }
    if (size > whole) std::memcpy(bytes + whole, line.data(), size - whole);
  }

  /// Touches every cache line of the result.
  [[gnu::noinline]] void read() const {
    if (!output_.device().is_cpu()) return;
    const auto* bytes = static_cast<const volatile unsigned char*>(output_.data());
    const std::size_t size = output_.size_bytes();
    unsigned char seen = 0;
    for (std::size_t at = 0; at < size; at += kCacheLine) seen |= bytes[at];
    asm volatile("" : : "r"(seen));
  }

  void wait_for_gpu() const {
    if (!output_.device().is_cpu()) detail::synchronize(output_.device());
  }

 private:
  Memory output_memory_;
  Memory input_memory_;
  View input_;
  View output_;
  std::array<std::array<std::byte, kCacheLine>, 2> lines_{};
};

struct Contender {
  Contender(const Communicator& world, const Workload& workload, const BoundCall& bound)
      : work(workload),
        input(bound.input != nullptr ? *bound.input : workload.input()),
        call(bound.call),
        barrier(bound.barrier ? bound.barrier : [&world] { world.barrier(); }) {}

  const Workload& work;
  const View& input;
  std::function<void()> call;
  std::function<void()> barrier;
  std::vector<double> with_call;
  std::vector<double> without_call;
  std::vector<double> single_calls;
};

/// Seconds for each call that the loop makes, or would make.
double time_loop(const Contender& contender, const Method& method, int iterations, bool with_call) {
  const int calls = with_call ? method.calls_in_a_row : 0;
  contender.barrier();
  const auto start = Clock::now();
  for (int iteration = 0; iteration < iterations; ++iteration) {
    contender.work.write(contender.input, iteration);
    for (int call = 0; call < calls; ++call) contender.call();
    if (method.is_blocking || iteration + 1 == iterations) contender.work.wait_for_gpu();
    contender.work.read();
  }
  const double seconds = seconds_since(start);
  // A rank that went on to the other library might leave its peers waiting for progress in this.
  contender.barrier();
  return seconds / iterations / method.calls_in_a_row;
}

/// A loop of its own, because reading the clock costs as much as the fastest calls.
void time_single_calls(Contender& contender, int iterations) {
  for (int iteration = 0; iteration < iterations; ++iteration) {
    contender.work.write(contender.input, iteration);
    const auto start = Clock::now();
    contender.call();
    contender.work.wait_for_gpu();
    contender.single_calls.push_back(seconds_since(start));
    contender.work.read();
  }
  contender.barrier();
}

int choose_iterations(const Communicator& world, const Contender& contender, const Method& method) {
  // The slowest rank's time, so that all ranks decide alike.
  const auto time_of = [&](int iterations) {
    std::array<double, 1> seconds = {time_loop(contender, method, iterations, true)};
    world.all_reduce(seconds, Op::Max);
    return seconds[0] * method.calls_in_a_row;
  };
  for (int iterations = 1;; iterations *= 8) {
    double seconds = time_of(iterations);
    // One descheduled rank must not cut a fast call's loops short.
    if (seconds < 0.05) seconds = std::min(seconds, time_of(iterations));
    if (seconds * iterations * 8 > kLoopSeconds || iterations * 8 > kMaxIterations) {
      return static_cast<int>(std::clamp<double>(kLoopSeconds / seconds, 1, kMaxIterations));
    }
  }
}

std::uint64_t check(const Communicator& world, const Case& call, const Contender& contender) {
  prepare(call, world.rank(), world.size(), contender.work.input(), contender.work.output());
  contender.call();
  contender.barrier();
  std::array<std::uint64_t, 1> wrong = {count_wrong(call, world.size(), contender.work.output())};
  world.all_reduce(wrong);
  return wrong[0];
}

void combine_ranks(const Communicator& world, std::vector<double>& times, Across across) {
  if (across == Across::FirstRank) return world.broadcast(times);
  const Op extreme = across == Across::Fastest ? Op::Min : Op::Max;
  world.all_reduce(times, across == Across::Mean ? Op::Mean : extreme);
}

Timing summarise(const Communicator& world, Contender& contender, Across across) {
  combine_ranks(world, contender.with_call, across);
  combine_ranks(world, contender.without_call, across);
  combine_ranks(world, contender.single_calls, across);
  std::vector<double> added(contender.with_call.size());
  std::transform(contender.with_call.begin(), contender.with_call.end(),
                 contender.without_call.begin(), added.begin(), std::minus());
  return {std::max(0.0, quantile(added, 0.5)), quantile(contender.single_calls, 0.5),
          quantile(contender.single_calls, 0.99)};
}

bool needs_second_workload(const Method& method) {
  return !method.baselines.empty() && method.shared && method.device.is_cpu();
}

}  // namespace

std::size_t host_bytes(const Case& call, const Method& method) {
  const std::size_t buffer = call.count * size_of(call.dtype);
  // A GPU's results are checked in a copy.
  if (!method.device.is_cpu()) return method.check ? buffer : 0;
  const int workloads = needs_second_workload(method) ? 2 : 1;
  return buffer * (call.in_place ? 1 : 2) * workloads;
}

Measurement measure(const Communicator& world, const Case& call, const Method& method) {
  const Workload work(world, call, method.shared, method.device);
  std::vector<Contender> contenders;
  contenders.emplace_back(world, work,
                          BoundCall{[&] { call_tutti(world, call, work.input(), work.output()); }});
  // Where all take ordinary memory they take the same, so that none is luckier with its pages.
  std::optional<Workload> ordinary;
  if (needs_second_workload(method)) ordinary.emplace(world, call, false, Device());
  for (Baseline* baseline : method.baselines) {
    const Workload& own = ordinary ? *ordinary : work;
    contenders.emplace_back(world, own, baseline->bind(call, own.input(), own.output()));
  }

  std::vector<int> iterations;
  for (const Contender& contender : contenders) {
    if (method.warm_ups > 0) time_loop(contender, method, method.warm_ups, true);
    iterations.push_back(method.iterations ? *method.iterations
                                           : choose_iterations(world, contender, method));
  }
  for (int round = 0; round < method.rounds; ++round) {
    for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
      const std::size_t index = (turn + round) % contenders.size();
      Contender& contender = contenders[index];
      // First, so that it also warms the caches that the other contender has just had.
      time_single_calls(contender, (iterations[index] + 1) / 2);
      contender.with_call.push_back(time_loop(contender, method, iterations[index], true));
      contender.without_call.push_back(time_loop(contender, method, iterations[index], false));
    }
  }

  std::vector<Timing> timings;
  for (Contender& contender : contenders) {
    timings.push_back(summarise(world, contender, method.across));
    if (method.check) timings.back().wrong = check(world, call, contender);
  }
  return {timings[0], {timings.begin() + 1, timings.end()}};
}

}  // namespace tutti::bench
