#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <tutti/sampler.h>

#include "core/training/virtual_ranks.h"
#include "samplers/sampling/permutation.h"

namespace tutti::detail {

/// The state of a `DistributedSampler`.
struct Sampling {
  std::size_t size = 0;
  SamplerOptions options;
  int process = 0;
  int processes = 1;
  SamplerState state;
  /// Samples are dealt to this many (virtual) ranks, where that is above 0. An elastic job's
  /// default ends when a model that cannot have them is wrapped, which may be after the sampler is
  /// made.
  std::shared_ptr<const int> virtual_ranks;
  /// Changes whenever a pass starts or the state is set, which ends the passes before.
  std::uint64_t generation = 0;

  int ranks() const { return *virtual_ranks > 0 ? *virtual_ranks : processes; }
  Order order() const;
  /// How many samples the first rank gets from `cursor` on. Only in exact mode do others get fewer.
  std::size_t rounds_from(std::size_t cursor) const;
  std::size_t steps_from(std::size_t cursor, std::size_t batch_size) const;
};

/// This process's batches in the rest of an epoch, numbered from 0. Making a batch is apart from
/// taking it, so that prefetching does not move the sampler's cursor.
class EpochPass {
 public:
  EpochPass(DistributedSampler& sampler, std::size_t batch_size);

  std::size_t batch_count() const { return batch_count_; }
  /// The most samples that a batch has.
  std::size_t largest_batch() const;
  /// Any thread may call it. The result refers to `storage`.
  IndexBatch make(std::size_t batch, std::vector<std::size_t>& storage) const;

  /// The number of the next batch to take.
  std::size_t next() const { return next_; }
  /// False once the sampler has been set, or has begun another pass.
  bool is_current() const { return live_->generation == start_.generation; }
  /// True if all batches are taken, and then moves the sampler to the next epoch.
  bool finish();
  void take();

 private:
  std::shared_ptr<Sampling> live_;
  /// As it was when the pass began.
  Sampling start_;
  Block block_;
  std::size_t batch_size_;
  std::size_t batch_count_;
  Permutation permutation_;
  std::size_t next_ = 0;
};

}  // namespace tutti::detail
