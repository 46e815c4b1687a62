#include "examples/train_mlp/loss_meter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>

#include <fmt/core.h>

void LossMeter::add(const tutti::nn::Tensor& loss, std::size_t samples, std::int64_t step) {
  unsettled_.push_back({loss.detach(), samples, step});
}

void LossMeter::end_step() {
  constexpr int kMostUnsettledSteps = 64;
  if (++unsettled_steps_ == kMostUnsettledSteps) settle();
}

void LossMeter::settle() {
  std::array<double, 2> totals = {};
  auto& [sum, samples] = totals;
  std::int64_t first_fault = std::numeric_limits<std::int64_t>::max();
  for (const Unsettled& batch : unsettled_) {
    const double loss = batch.loss.item();
    if (!std::isfinite(loss)) first_fault = std::min(first_fault, batch.step);
    sum += loss * static_cast<double>(batch.samples);
    samples += static_cast<double>(batch.samples);
  }
  unsettled_.clear();
  unsettled_steps_ = 0;

  world_.all_reduce(totals);
  if (!std::isfinite(sum)) {
    world_.all_reduce({&first_fault, 1}, tutti::Op::Min);
    throw std::runtime_error(
        fmt::format("the loss is not finite at step {}, so nothing from then on was saved. Try a "
                    "lower --lr, or --standardize.",
                    first_fault));
  }
  sum_ += sum;
  samples_ += samples;
  if (samples_ > 0) mean_ = sum_ / samples_;
}

void LossMeter::reset() { sum_ = samples_ = 0; }

void LossMeter::add_to(tutti::Checkpoint& checkpoint) {
  checkpoint.add("loss", mean_);
  checkpoint.add("loss_sum", sum_);
  checkpoint.add("loss_samples", samples_);
}
