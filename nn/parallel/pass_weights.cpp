#include "nn/parallel/pass_weights.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/fail.h"

namespace tutti::nn::detail {

using tutti::detail::fail;

std::optional<double> PassWeights::offer(std::optional<double> weight) {
  return std::exchange(offered_, weight);
}

void PassWeights::begin_pass(const Pass& pass) {
  const std::optional<double> weight = offer(std::nullopt);
  if (weight && pass.begins_step && pass.finds_gradients) {
    fail(ErrorKind::InvalidState,
         "with weighted passes each step starts without gradients. Call zero_grad(), and "
         "accumulate under no_sync().");
  }
  const bool were_dropped = left_gradients_ && !pass.finds_gradients;
  const bool starts_anew = pass.begins_step || (were_dropped && !pass.follows_a_turn);
  if (!starts_anew && weight.has_value() != are_stated_) {
    fail(ErrorKind::InvalidState,
         "only some passes of this step state a weight. Make all of them with the model's "
         "backward(loss, weight), or none.");
  }
  if (starts_anew) std::ranges::fill(by_rank_, 0);
  if (were_dropped) by_rank_[pass.rank] = 0;
  are_pending_ = are_stated_ = weight.has_value();
  current_ = static_cast<float>(weight.value_or(1));
  by_rank_[pass.rank] += weight.value_or(0);
}

float PassWeights::exchange(const Communicator& group, const CallOptions& options) {
  if (group.size() > 1) group.all_reduce(by_rank_, Op::Sum, options);
  const double total = std::accumulate(by_rank_.begin(), by_rank_.end(), 0.0);
  const float factor =
      total > 0 ? static_cast<float>(static_cast<double>(by_rank_.size()) / total) : 0;
  current_ *= factor;
  are_pending_ = false;
  return factor;
}

void PassWeights::stand_in(const Communicator& group, const CallOptions& options) {
  std::ranges::fill(by_rank_, 0);
  exchange(group, options);
}

}  // namespace tutti::nn::detail
