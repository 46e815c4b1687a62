#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tutti/nn/parallel.h>

#include "nn/autograd/owner.h"
#include "nn/modules/module_state.h"
#include "nn/parallel/tree_sum.h"

namespace tutti::nn::detail {

/// How far a flat's gradients have come.
enum class Stage {
  Local,     ///< This rank's own.
  Deferred,  ///< Still local, but due to be averaged by whoever asks first.
  Averaged,  ///< `gradient_shard` holds the mean.
  Consumed,  ///< A fused step has used them up.
};

/// Parameters that lie side by side and travel together: a bucket, or a unit.
struct Flat {
  std::vector<std::size_t> members = {};
  /// With padding: each rank's shard has `size / ranks` elements.
  std::int64_t size = 0;
  bool is_trained = true;
  Stage stage = Stage::Local;
  // The whole ones are absent at times, or always, as the mode has it.
  Tensor weights = {};
  Tensor weight_shard = {};
  Tensor gradients = {};
  Tensor gradient_shard = {};
  TreeSum virtual_sum = {};
};

/// This rank's part in training one model. It has what all shard modes share: the course of a
/// step, virtual ranks, buffers, and the arithmetic of slices.
class Replica : public ParameterOwner, public std::enable_shared_from_this<Replica> {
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
  std::vector<int> local_ranks() const;
  void pause_sync(bool paused) { pauses_ += paused ? 1 : -1; }

  void begin_backward(bool is_only_owner) final;
  void end_backward() final;
  void abandon_backward() final;
  bool is_averaged(std::size_t index) const final;
  bool is_sharded(std::size_t index) const final;
  Slice slice(std::size_t index) const final;
  Tensor gather(std::size_t index, const Tensor& slice) final;
  void sum_over_ranks(const Tensor& values) final;
  void check_intact() const final;
  void check_exchanged() const override;

 protected:
  struct Place {
    std::size_t flat = 0;
    std::int64_t offset = 0;
  };

  // What each mode does in a pass. After `exchange_gradients`, `has_grad` is alike on all ranks.
  virtual void prepare_pass() = 0;
  virtual void finish_pass() {}
  virtual void exchange_gradients() = 0;
  /// Makes sure that the flat has its whole `gradients`.
  virtual void open_gradients(Flat& /*flat*/) {}
  /// The rank whose buffers count. Collective, during a join.
  virtual int buffer_source() { return 0; }

  /// Whether the running pass may start exchanges before it ends.
  bool overlaps() const { return pass_syncs_ && starts_early_ && virtual_block_ == 1; }
  bool pass_syncs() const { return pass_syncs_; }
  /// In shared memory an exchange is work for the ranks' own cores, which nothing can hide.
  bool in_shared_memory() const { return in_shared_memory_; }
  /// Virtual ranks are summed, and divided once by their number in `finish_mean`.
  Op mean_op() const { return virtual_block_ > 1 ? Op::Sum : Op::Mean; }
  void finish_mean(const Tensor& sum) const;

  CallOptions call(std::uint64_t tag = 0) const { return {.tag = first_tag_ + tag, .site = site_}; }
  TensorState& parameter(std::size_t index) const { return state_of(parameters_[index].tensor); }
  bool any_gradient(const Flat& flat) const;
  void zero_missing_gradients(const Flat& flat) const;
  /// This rank's part of a whole flat.
  Tensor shard_of(const Tensor& whole) const;
  /// A parameter's elements within a whole flat, or its slice within a shard.
  Tensor within_whole(const Tensor& whole, std::size_t index) const;
  Tensor within_shard(const Tensor& shard, std::size_t index) const;
  /// Makes the parameter use its place in the whole flat `weights`.
  void point_into(const Tensor& weights, std::size_t index) const;

  void broadcast_buffers(int source);
  /// Runs `around` in place of the module's forward pass, outside whatever does so already.
  void intercept(Module& module, std::function<Tensor(const Forward&)> around);
  /// `output` again, with a node that runs `entered` when a backward pass comes to it.
  Tensor mark(const Tensor& output, std::function<void()> announce, std::function<void()> entered);
  /// Runs `action`. If it throws, the model refuses further use, with `consequence` as the reason.
  void all_or_broken(const char* consequence, const std::function<void()>& action);
  /// Forgets the step in progress.
  void reset_step();

  std::vector<NamedTensor> parameters_;
  Device device_;
  /// None for a frozen parameter that is not sharded.
  std::vector<std::optional<Place>> places_;
  std::vector<Flat> flats_;
  /// The user's hook, or compression, or none.
  CommHook hook_;

 private:
  Slice slice_of_rank(std::size_t index, int rank) const;
  Tensor run_forward(const Forward& body);
  Tensor run_virtual_rank(const Forward& body) const;
  void choose_random_stream() const;
  /// Adds the pass that just ended to the virtual ranks' sum. True if it was the step's last.
  bool add_virtual_rank();

  std::shared_ptr<Module> module_;
  Communicator group_;
  DdpOptions options_;
  CallSite site_;
  std::uint64_t first_tag_;
  bool has_buffers_;
  bool in_shared_memory_;
  std::vector<Module*> intercepted_;
  std::string damage_;

  int pauses_ = 0;
  bool in_pass_ = false;
  bool pass_syncs_ = false;
  bool starts_early_ = false;
  /// Whether gradients hold contributions that no other rank has seen.
  bool unexchanged_ = false;
  bool buffers_due_ = true;

  /// How many virtual ranks this process runs, and how many of them are done in this step.
  int virtual_block_ = 1;
  int virtual_done_ = 0;
  std::vector<bool> virtual_used_;
};

/// For `Shard::None` and `Shard::Optimizer`.
std::shared_ptr<Replica> make_bucketed(std::shared_ptr<Module> module, const Communicator& group,
                                       const DdpOptions& options, CallSite site);
std::shared_ptr<Replica> make_fully_sharded(std::shared_ptr<Module> module,
                                            const Communicator& group, const DdpOptions& options,
                                            CallSite site);

}  // namespace tutti::nn::detail
