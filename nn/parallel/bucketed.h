#pragma once

#include <memory>
#include <vector>

#include <tutti/reducer.h>

#include "nn/parallel/replica.h"

namespace tutti::nn::detail {

using Optimizers = std::vector<std::reference_wrapper<Optimizer>>;

/// A replica that holds the whole model. Its gradients live in a `GradientReducer`'s buckets. With
/// `Shard::Optimizer` its weights lie in the same layout, and each rank updates one shard of them.
class BucketedReplica final : public Replica {
 public:
  BucketedReplica(std::shared_ptr<Module> module, const Communicator& group,
                  const DdpOptions& options, CallSite site);

  Tensor gradient_buffer(std::size_t index) override { return parameter(index).grad; }
  void gradient_ready(std::size_t index) override;
  Tensor read_weights(std::size_t index) override;
  void write_weights(std::size_t index, const Tensor& whole) override;
  void check_exchanged() const override;
  Tensor gradient_slice(std::size_t index) override;
  void update(std::span<const ParameterUpdate> updates) override;

  void join(const Optimizers& optimizers, const std::function<void()>& loop);

 private:
  /// What the ranks that are still in a join's loop are about to do.
  enum class Activity { None, ShareBuffers, ShareGradients, SharePassWeights };
  struct Notice {
    Activity activity = Activity::None;
    int lowest_rank = 0;
    int highest_rank = 0;
  };

  void prepare_pass() override;
  void exchange_gradients() override;
  int buffer_source() override;
  void announce_pass_weights() override;

  void make_buckets();
  void share_weights();
  Exchange start_exchange(const GradientBucket& bucket);
  /// Carries out a deferred exchange.
  void average(Flat& flat);
  void check_unconsumed() const;
  void update_fused(Flat& flat, const std::vector<const ParameterUpdate*>& updates);
  void update_slice(KernelBatch& batch, const ParameterUpdate& update);

  /// Collective. Tells the ranks that have left a join's loop what to mirror.
  Notice give_notice(Activity mine);
  void share_outcome(const Optimizers& optimizers, int source);

  /// Whether each rank updates only its shard, and whether it can do so in one pass.
  bool shards_;
  bool fuses_;
  /// Tensors on its buckets keep it alive.
  std::shared_ptr<GradientReducer> reducer_;
  /// For each parameter: its index in the reducer, and whether it is marked there in this pass.
  std::vector<std::size_t> reducer_indices_;
  std::vector<bool> marked_;
  bool joining_ = false;
  /// The highest rank that took part in a join's latest step.
  int last_to_step_ = 0;
};

}  // namespace tutti::nn::detail
