// Averaging gradients over ranks while the backward pass is still running.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tutti/comm.h>

namespace tutti {

/// Describes one gradient to a `GradientReducer`.
struct GradientInfo {
  /// For error messages.
  std::string name = {};
  /// Its number of elements.
  std::size_t count = 0;
  /// Any float type.
  DType dtype = DType::Float32;
};

/// Gradients that travel together, with zeros between them.
struct GradientBucket {
  const Communicator& group;
  std::size_t index = 0;
  /// Its count divides by the number of ranks.
  View data;
  /// To be passed to the bucket's collectives.
  CallOptions options;
};

/// A bucket's exchange in flight. `then`, if set, runs once `work` is done.
struct Exchange {
  Work work = {};
  std::function<void()> then = {};
};

/// Starts the exchange of a bucket, which must leave the mean over all ranks in its `data`.
using CommHook = std::function<Exchange(const GradientBucket&)>;

/// Options of a `GradientReducer`.
struct ReducerOptions {
  /// A bucket closes once it holds this much.
  std::size_t bucket_bytes = std::size_t{25} << 20;
  /// False makes it an error when a rank leaves a gradient unmarked.
  bool find_unused_parameters = true;
  /// Each rank marks the same gradients in every step, or gets an error. Saves a small exchange.
  bool static_graph = false;
  /// `Float16` or `BFloat16`: the type in which float32 gradients on the CPU travel.
  std::optional<DType> compression = {};
  /// Replaces the all-reduce of each bucket.
  CommHook comm_hook = {};
  /// Where the gradients lie.
  Device device = {};
  /// The `cudaStream_t` on which gradients are written and read.
  void* stream = nullptr;
  /// Gives the bits of a run on this many ranks, for float32 and float64 on the CPU. A step then
  /// has a turn for each of this process's batches from the sampler, which ends with `wait`. The
  /// mean is there after the last. 0: one turn.
  int virtual_ranks = 0;
};

/// Averages gradients over the ranks, in buckets that travel while later gradients are still being
/// computed. In each step: write every gradient, mark it ready, and wait.
class TUTTI_API GradientReducer {
 public:
  /// Where a gradient lies, in elements from the start of its bucket.
  struct Place {
    std::size_t bucket = 0;
    std::size_t offset = 0;
  };

  /// Collective. List the gradients in the order of the forward pass: buckets fill from the last.
  GradientReducer(const Communicator& group, std::vector<GradientInfo> gradients,
                  ReducerOptions options = {}, CallSite site = {});
  GradientReducer(GradientReducer&& other) noexcept;
  GradientReducer& operator=(GradientReducer&& other) noexcept;
  ~GradientReducer();

  /// Where to write gradient `index`, and to find its mean after `wait`. It never moves.
  View gradient(std::size_t index) const;
  /// Says that `gradient(index)` is complete, and starts the buckets whose turn has come.
  void mark_ready(std::size_t index);
  /// The same for a gradient in the caller's memory: it is copied in now, and back by `wait`.
  void mark_ready(std::size_t index, View own);
  /// Collective. Counts unmarked gradients as zeros, finishes all buckets and ends the step.
  void wait();
  /// Collective. A whole step of a rank that has run out of data: it adds zeros.
  void stand_in();
  /// Whether any rank marked gradient `index` in the last step.
  bool used(std::size_t index) const;

  std::size_t bucket_count() const;
  /// All memory of bucket `index`.
  View bucket(std::size_t index) const;
  /// Where gradient `index` lies.
  Place place(std::size_t index) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tutti
