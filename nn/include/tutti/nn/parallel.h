// Training one model on several ranks.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tutti/comm.h>
#include <tutti/nn/module.h>
#include <tutti/nn/optim.h>
#include <tutti/reducer.h>

namespace tutti::nn {

namespace detail {
class Replica;
}  // namespace detail

/// What each rank keeps only a slice of. All three give the same weights.
enum class Shard {
  None,
  Optimizer,  ///< Optimizer state.
  Full,       ///< Parameters and gradients too. Every forward pass is then a collective.
};

/// Options of `DistributedDataParallel`.
struct DdpOptions {
  /// For `virtual_ranks`: none, even in an elastic job.
  static constexpr int kNoVirtualRanks = -1;

  /// What the ranks split up among them.
  Shard shard = Shard::None;
  /// Gives the bits of a run on this many ranks. See `local_ranks`. 0: as many as there are, or the
  /// full size of an elastic job if the model allows it.
  int virtual_ranks = 0;
  /// A bucket of gradients closes once it holds this much.
  std::size_t bucket_bytes = std::size_t{25} << 20;
  /// Copies rank 0's buffers to all ranks before the first forward pass of each training step.
  bool broadcast_buffers = true;
  /// False makes it an error when a parameter gets no gradient on some rank.
  bool find_unused_parameters = true;
  /// Each rank uses the same parameters in every step, or gets an error. Saves a small exchange.
  bool static_graph = false;
  /// `Float16` or `BFloat16`: the type in which gradients travel.
  std::optional<DType> compression = {};
  /// Replaces the all-reduce of each bucket.
  CommHook comm_hook = {};
  /// For `Shard::Full`: the modules that are gathered whole, with all inside them. Elsewhere each
  /// module's own parameters are a unit. All ranks must run the same units in the same order.
  std::function<bool(const std::string& name, const Module&)> is_unit = {};
};

/// Averages a model's gradients over all ranks during `backward`, for as long as it lives. It adds
/// no prefix to the model's names.
class TUTTI_API DistributedDataParallel : public Module {
 public:
  /// While one lives, `backward` only adds to this rank's gradients.
  class [[nodiscard]] TUTTI_API NoSync {
   public:
    NoSync(const NoSync&) = delete;
    NoSync& operator=(const NoSync&) = delete;
    ~NoSync();

   private:
    friend class DistributedDataParallel;
    explicit NoSync(std::shared_ptr<detail::Replica> replica);
    std::shared_ptr<detail::Replica> replica_;
  };

  /// Collective. Refuses models that differ, and copies rank 0's parameters and buffers to all.
  DistributedDataParallel(std::shared_ptr<Module> module, const Communicator& group,
                          const DdpOptions& options = {}, CallSite site = {});
  ~DistributedDataParallel() override;

  /// The model that it wraps.
  Module& module() const;
  /// For accumulating gradients: keep the result during all passes of a step but the last.
  NoSync no_sync();
  /// As `loss.backward()`, for a loss that is a mean over `weight` samples or tokens. This model's
  /// gradient for the step is then the mean over those of all ranks and passes. All passes of a
  /// step go through here, and all but the last run under `no_sync`.
  void backward(const Tensor& loss, double weight);

  /// The virtual ranks that this process stands for; without them, its own rank. A step is one
  /// forward and backward pass for each, in this order, and then `Optimizer::step`.
  std::vector<int> local_ranks() const;

  /// Collective. Runs `loop`, whose number of steps may differ between ranks: those that are done
  /// add zeros to the others' gradients. Then all take the model, the optimizer's state and its
  /// schedule from the highest of the ranks that ran longest.
  void join(Optimizer& optimizer, const std::function<void()>& loop);
  /// For a model whose parameters are spread over several optimizers.
  void join(const std::vector<std::reference_wrapper<Optimizer>>& optimizers,
            const std::function<void()>& loop);

  /// Collective. Copies rank 0's buffers to all ranks. Call it before evaluating: each rank's last
  /// batch has moved its running statistics in its own way.
  void broadcast_buffers(const CallOptions& options = {});

  /// Collective. Compares hashes of the parameters, and throws if any differ between ranks.
  void check_replicas(const CallOptions& options = {}) const;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  std::shared_ptr<detail::Replica> replica_;
};

/// Runs `body`, which may compute with `parameters` as a forward pass does, and returns its result.
/// Under `Shard::Full` this is collective: their units are whole meanwhile, and again in
/// `backward`.
TUTTI_API Tensor with_whole(const std::vector<Tensor>& parameters,
                            const std::function<Tensor()>& body);

}  // namespace tutti::nn
