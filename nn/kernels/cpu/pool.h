#pragma once

#include <cstdint>
#include <functional>

namespace tutti::nn::detail {

using RangeFunction = std::function<void(std::int64_t begin, std::int64_t end)>;

void run_on_pool(std::int64_t count, std::int64_t grain, const RangeFunction& function);

/// Calls `function` on ranges that cover [0, count), each of `grain` or more, on no more threads
/// than `num_threads()`. It must not depend on where the ranges are cut. If it throws
/// on any thread, the caller gets that exception once all ranges have ended.
template <class Function>
void parallel_for(std::int64_t count, std::int64_t grain, const Function& function) {
  if (count >= 2 * grain) {
    run_on_pool(count, grain, std::cref(function));
  } else if (count > 0) {
    function(0, count);
  }
}

}  // namespace tutti::nn::detail
