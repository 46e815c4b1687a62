// Batches of a data set, in a sampler's order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <tutti/export.h>
#include <tutti/sampler.h>
#include <tutti/view.h>

namespace tutti {

/// The type and shape of one part of a sample, such as its image or its label.
struct Field {
  DType dtype = DType::Float32;
  std::vector<std::int64_t> shape = {};
};

/// Samples by index. A loader's workers call it from several threads at once.
class TUTTI_API Dataset {
 public:
  virtual ~Dataset();

  /// The number of samples.
  virtual std::size_t size() const = 0;
  /// The parts that every sample has.
  virtual std::vector<Field> fields() const = 0;
  /// Writes a sample: one view on the CPU for each field.
  virtual void get(std::size_t index, std::span<const View> sample) const = 0;
  /// Writes samples one after another into each view. Override it where that beats calling `get`.
  virtual void get_batch(std::span<const std::size_t> indices, std::span<const View> batch) const;
};

/// The samples of `dataset` at `indices`, in that order. `dataset` must outlive it.
class TUTTI_API Subset : public Dataset {
 public:
  Subset(const Dataset& dataset, std::vector<std::size_t> indices);
  Subset(const Dataset&& dataset, std::vector<std::size_t> indices) = delete;

  std::size_t size() const override;
  std::vector<Field> fields() const override;
  void get(std::size_t index, std::span<const View> sample) const override;
  void get_batch(std::span<const std::size_t> indices, std::span<const View> batch) const override;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// One field of all samples of a batch. Its shape begins with their number.
struct BatchField {
  View data = {};
  std::vector<std::int64_t> shape = {};
  /// A copy of this keeps `data` valid beyond its batch. Without one, the memory is used again.
  std::shared_ptr<void> owner = {};
};

/// What a `Loader` gives: the samples' indices, and their data for each field of the data set.
struct Batch : IndexBatch {
  std::vector<BatchField> fields = {};

  std::size_t size() const { return indices.size(); }
};

/// Options of a `Loader`.
struct LoaderOptions {
  /// For each rank, or virtual rank.
  std::size_t batch_size = 1;
  /// Threads that make batches ahead of the loop. With none, the loop's own thread makes each.
  int workers = 0;
  /// How many batches each worker may be ahead.
  int prefetch = 2;
  /// Batches for a GPU travel through pinned memory, beside the work queued on its default stream.
  Device device = {};
};

/// Makes batches of a data set, in a sampler's order. It refers to the data set and advances the
/// sampler, so both must outlive it.
class TUTTI_API Loader {
 public:
  Loader(const Dataset& dataset, DistributedSampler& sampler, const LoaderOptions& options = {});
  Loader(const Dataset&& dataset, DistributedSampler& sampler,
         const LoaderOptions& options = {}) = delete;

  /// The rest of the epoch, as in `DistributedSampler::batches`, and the same with any number of
  /// workers. An exception from the data set is thrown in place of its batch, which is not taken.
  Batches<Batch> batches();

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tutti
