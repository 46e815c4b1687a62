#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <tutti/nn/parallel.h>

#include "nn/autograd/gradient_sink.h"
#include "nn/modules/module_state.h"
#include "nn/parallel/flat_layout.h"
#include "nn/parallel/pass_weights.h"
#include "nn/parallel/step.h"
#include "nn/parallel/virtual_ranks.h"
#include "nn/tensor/parameter_store.h"

namespace tutti::nn::detail {

/// This rank's part in training one model. It hooks into the module's passes and leads each through
/// the `Step` and the `VirtualRanks`. A class for each shard mode fills the `FlatLayout` and does
/// the exchanges.
///
/// It has no lock. One thread uses the model at a time, and makes all of its collective calls.
class Replica : public GradientSink,
                public ParameterStore,
                public std::enable_shared_from_this<Replica> {
 public:
  Replica(std::shared_ptr<Module> module, const Communicator& group, DdpOptions options,
          CallSite site);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() override;

  /// Completes the construction: from now on the module's passes come through here.
  void attach();

  Module& module() const { return *module_; }
  const Communicator& group() const { return group_; }
  const DdpOptions& options() const { return options_; }
  Step& step() { return step_; }
  PassWeights& pass_weights() { return pass_weights_; }
  const VirtualRanks& virtual_ranks() const { return virtual_ranks_; }
  VirtualMean& mean() { return virtual_ranks_.mean(); }
  void broadcast_buffers(int source, CallOptions options);

  bool is_averaged(std::size_t index) const final { return layout_.is_averaged(index); }
  void begin_backward(bool is_only_sink) final;
  float pass_weight() const final { return pass_weights_.current(); }
  void end_backward() final;
  void abandon_backward() final;

  bool is_sharded(std::size_t index) const final { return layout_.is_sharded(index); }
  Slice slice(std::size_t index) const final { return layout_.slice(index); }
  Tensor gather(std::size_t index, const Tensor& slice) final;
  void sum_over_ranks(const Tensor& values) final;
  void require_same_rules(std::span<const std::string_view> rules) final;
  void check_intact() const final { step_.check_intact(); }
  void check_exchanged() const override;

 protected:
  // What each mode does in a pass. After `exchange_gradients`, `has_grad` is alike on all ranks.
  virtual void prepare_pass() = 0;
  virtual void finish_pass() {}
  virtual void exchange_gradients() = 0;
  /// Makes sure that the flat has its whole `gradients`.
  virtual void open_gradients(Flat& /*flat*/) {}
  /// The rank whose buffers count. Collective, during a join.
  virtual int buffer_source() { return 0; }
  /// Comes before the passes' weights are exchanged. Collective, during a join.
  virtual void announce_pass_weights() {}

  CallOptions call(std::uint64_t tag = 0) const { return {.tag = first_tag_ + tag, .site = site_}; }
  TensorState& parameter(std::size_t index) const { return layout_.parameter(index); }
  /// Runs `around` in place of the module's forward pass, outside whatever does so already.
  void intercept(Module& module, std::function<Tensor(const Forward&)> around);
  /// Ends a stretch of this model's forward pass.
  Scope end_scope(std::function<void()> announce, std::function<void()> enter = {});
  /// Forgets the step in progress.
  void reset_step();

  FlatLayout layout_;
  /// The user's hook, or compression, or none.
  const CommHook hook_;

 private:
  Tensor run_forward(const Forward& body);
  bool has_gradients() const;
  /// Collective, if weights were stated and not yet applied.
  void apply_pass_weights(const std::function<Tensor(std::size_t)>& gradient_of);

  std::shared_ptr<Module> module_;
  Communicator group_;
  DdpOptions options_;
  CallSite site_;
  std::uint64_t first_tag_;
  bool has_buffers_;
  std::vector<Module*> intercepted_;
  Step step_;
  VirtualRanks virtual_ranks_;
  PassWeights pass_weights_;
};

/// For `Shard::None` and `Shard::Optimizer`.
std::shared_ptr<Replica> make_bucketed(std::shared_ptr<Module> module, const Communicator& group,
                                       const DdpOptions& options, CallSite site);
std::shared_ptr<Replica> make_fully_sharded(std::shared_ptr<Module> module,
                                            const Communicator& group, const DdpOptions& options,
                                            CallSite site);

}  // namespace tutti::nn::detail
