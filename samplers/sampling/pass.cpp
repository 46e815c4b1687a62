#include "samplers/sampling/pass.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/fail.h"

namespace tutti::detail {

Order Sampling::order() const {
  if (!options.shuffle) return Order::Ascending;
  return options.constant_memory ? Order::ShuffledWithoutTable : Order::Shuffled;
}

std::size_t Sampling::rounds_from(std::size_t cursor) const {
  return options.drop_last ? (size - cursor) / ranks() : divide_up(size - cursor, ranks());
}

std::size_t Sampling::steps_from(std::size_t cursor, std::size_t batch_size) const {
  if (batch_size == 0) refuse("the batch size must be at least 1");
  return divide_up(rounds_from(cursor), batch_size);
}

EpochPass::EpochPass(DistributedSampler& sampler, std::size_t batch_size)
    : live_(sampler.sampling_),
      start_(*live_),
      block_(block_of(start_.process, start_.processes, start_.ranks())),
      batch_size_(batch_size),
      batch_count_(start_.steps_from(start_.state.cursor, batch_size) * block_.count),
      permutation_(start_.size, start_.order(), start_.state.seed, start_.state.epoch) {
  start_.virtual_ranks = std::make_shared<int>(start_.ranks());
  start_.generation = ++live_->generation;
}

std::size_t EpochPass::largest_batch() const {
  return std::min(batch_size_, start_.rounds_from(start_.state.cursor));
}

IndexBatch EpochPass::make(std::size_t batch, std::vector<std::size_t>& storage) const {
  const int part = static_cast<int>(batch % block_.count);
  const int rank = block_.first + part;
  const std::size_t first_round = batch / block_.count * largest_batch();
  const std::size_t end_round =
      std::min(first_round + largest_batch(), start_.rounds_from(start_.state.cursor));
  storage.clear();
  for (std::size_t round = first_round; round < end_round; ++round) {
    const std::size_t position = start_.state.cursor + round * start_.ranks() + rank;
    if (position < start_.size) {
      storage.push_back(permutation_[position]);
    } else if (!start_.options.exact) {
      storage.push_back(permutation_[position % start_.size]);
    }
  }
  return {.indices = storage, .rank = rank, .ends_step = part + 1 == block_.count};
}

bool EpochPass::finish() {
  if (!is_current()) {
    fail(ErrorKind::InvalidState,
         "the sampler moved on while a loop over its batches was running. Leave that loop before "
         "you load a checkpoint or start another.");
  }
  if (next_ < batch_count_) return false;
  live_->state = {.seed = start_.state.seed, .epoch = start_.state.epoch + 1, .cursor = 0};
  return true;
}

void EpochPass::take() {
  const std::size_t steps = ++next_ / block_.count;
  const std::size_t rounds =
      std::min(steps * largest_batch(), start_.rounds_from(start_.state.cursor));
  live_->state.cursor = std::min(start_.size, start_.state.cursor + rounds * start_.ranks());
}

}  // namespace tutti::detail
