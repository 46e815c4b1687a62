// Which samples each rank takes, and in which order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <tutti/checkpoint.h>
#include <tutti/comm.h>
#include <tutti/export.h>

namespace tutti {

namespace detail {
struct Sampling;
class EpochPass;
}  // namespace detail

/// Options of a `DistributedSampler`.
struct SamplerOptions {
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// Evens out the ranks by leaving out the last samples, where the default repeats the first.
  bool drop_last = false;
  /// For evaluation: every sample exactly once. Ranks that run short get an empty batch, so all
  /// take the same number of steps.
  bool exact = false;
  /// Shuffles without a table, for billions of samples. The order is then not PyTorch's.
  bool constant_memory = false;
  /// Deals to this many ranks, of which each process takes a contiguous block. 0: one each, or the
  /// full size of an elastic job, unless the sampler is exact or the model has no virtual ranks.
  int virtual_ranks = 0;
};

/// A place in the order of samples. It is the same on all ranks, and serves any number of them.
struct SamplerState {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  /// How many of this epoch's samples all ranks together have been handed.
  std::size_t cursor = 0;

  friend bool operator==(const SamplerState&, const SamplerState&) = default;
};

/// The samples that one rank takes in one step.
struct IndexBatch {
  std::span<const std::size_t> indices = {};
  /// The rank, or virtual rank, whose batch this is.
  int rank = 0;
  /// With virtual ranks a step has a batch for each of this process's block, and this is the last.
  bool ends_step = true;
};

/// The batches left in an epoch, for one range-based `for`. Each is valid until the next.
template <class Item>
class Batches {
 public:
  /// Takes the next batch each time it advances.
  class Iterator {
   public:
    using value_type = Item;
    using difference_type = std::ptrdiff_t;

    const Item& operator*() const { return *item_; }
    Iterator& operator++() {
      item_ = (*next_)();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return item_ == nullptr; }

   private:
    friend class Batches;
    const std::function<const Item*()>* next_ = nullptr;
    const Item* item_ = nullptr;
  };

  /// `next` gives null at the end.
  explicit Batches(std::function<const Item*()> next) : next_(std::move(next)) {}

  Iterator begin() const {
    Iterator first;
    first.next_ = &next_;
    return ++first;
  }
  std::default_sentinel_t end() const { return {}; }

 private:
  std::function<const Item*()> next_;
};

class DistributedSampler;
/// Lets `Checkpoint::add` take a sampler. One saved with another size or kind of order is refused.
TUTTI_API std::vector<CheckpointEntry> checkpoint_entries(DistributedSampler& sampler);

/// Deals the indices below `size` to the ranks exactly as PyTorch's sampler of this name does.
class TUTTI_API DistributedSampler {
 public:
  /// Collective. A size, a seed or another option that differs between ranks is an error.
  DistributedSampler(const Communicator& world, std::size_t size,
                     const SamplerOptions& options = {}, CallSite site = {});
  /// For a program that has no communicator, and so no check.
  DistributedSampler(int rank, int world_size, std::size_t size,
                     const SamplerOptions& options = {});
  DistributedSampler(DistributedSampler&&) noexcept = default;
  DistributedSampler& operator=(DistributedSampler&&) noexcept = default;
  ~DistributedSampler() = default;

  /// The rest of this epoch. A step counts as taken once its last batch is handed out. A loop that
  /// runs to its end begins the next epoch; after a `break`, the next loop carries on.
  Batches<IndexBatch> batches(std::size_t batch_size);

  /// The number of samples that all ranks share.
  std::size_t size() const;
  /// In a whole epoch, on every rank.
  std::size_t steps_per_epoch(std::size_t batch_size) const;
  std::int64_t epoch() const { return state().epoch; }
  SamplerState state() const;
  void set_state(const SamplerState& state);

 private:
  friend class detail::EpochPass;
  friend std::vector<CheckpointEntry> checkpoint_entries(DistributedSampler& sampler);
  std::shared_ptr<detail::Sampling> sampling_;
};

}  // namespace tutti
