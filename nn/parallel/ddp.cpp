#include <cmath>
#include <utility>

#include "core/agreement/compare.h"
#include "core/comm/tenure.h"
#include "nn/parallel/bucketed.h"
#include "nn/parallel/checks.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

DistributedDataParallel::DistributedDataParallel(std::shared_ptr<Module> module,
                                                 const Communicator& group,
                                                 const DdpOptions& options, CallSite site) {
  register_module("", module);
  const DdpOptions settled = check_wrapping(*module, group, options, site);
  if (options.shard != Shard::None) tutti::detail::note_shards(group);
  // A rank that is alone has nothing to gather.
  const auto make =
      options.shard == Shard::Full && group.size() > 1 ? make_fully_sharded : make_bucketed;
  replica_ = make(std::move(module), group, settled, site);
  replica_->attach();
  Access::state(*this).around_forward = [this](const Forward& body) {
    return replica_->module().call(body);
  };
}

DistributedDataParallel::~DistributedDataParallel() = default;

Module& DistributedDataParallel::module() const { return replica_->module(); }
Tensor DistributedDataParallel::forward(const Tensor& input) { return module()(input); }
std::vector<int> DistributedDataParallel::local_ranks() const {
  return replica_->virtual_ranks().local_ranks();
}

DistributedDataParallel::NoSync DistributedDataParallel::no_sync() { return NoSync(replica_); }

void DistributedDataParallel::backward(const Tensor& loss, double weight) {
  if (weight < 0 || !std::isfinite(static_cast<float>(weight)))
    refuse("the weight of a pass is a number from 0 to 3.4e38, not {}", weight);
  PassWeights& weights = replica_->pass_weights();
  weights.offer(weight);
  try {
    loss.backward();
  } catch (...) {
    weights.offer(std::nullopt);
    throw;
  }
  if (weights.offer(std::nullopt)) {
    fail(ErrorKind::InvalidState,
         "this loss does not depend on the model, so its weight cannot count. Call backward on the "
         "model that computed it.");
  }
}

DistributedDataParallel::NoSync::NoSync(std::shared_ptr<Replica> replica)
    : replica_(std::move(replica)) {
  replica_->step().pause_sync(true);
}

DistributedDataParallel::NoSync::~NoSync() { replica_->step().pause_sync(false); }

void DistributedDataParallel::join(Optimizer& optimizer, const std::function<void()>& loop) {
  join(Optimizers{std::ref(optimizer)}, loop);
}

void DistributedDataParallel::join(const Optimizers& optimizers,
                                   const std::function<void()>& loop) {
  check_join(module(), replica_->options());
  dynamic_cast<BucketedReplica&>(*replica_).join(optimizers, loop);
}

void DistributedDataParallel::broadcast_buffers(const CallOptions& options) {
  replica_->broadcast_buffers(0, options);
}

void DistributedDataParallel::check_replicas(const CallOptions& options) const {
  // Under full sharding each weight exists only once.
  if (replica_->group().size() == 1 || replica_->options().shard == Shard::Full) return;
  std::vector<std::string> lines;
  for (const auto& [name, tensor] : named_parameters()) {
    lines.push_back(fmt::format("{} with hash {:016x}", name, hash_elements(tensor)));
  }
  tutti::detail::require_same_lines(
      replica_->group(), lines, "the value of a parameter",
      "Every rank must change parameters alike: look for a step, a learning rate or a write that "
      "only some have.",
      options);
}

Tensor with_whole(const std::vector<Tensor>& parameters, const std::function<Tensor()>& body) {
  if (!body) refuse("the body of with_whole is an empty function");
  if (parameters.empty()) return body();
  // One model at a time, in the order of the parameters, which is the same on all ranks.
  ParameterStore* const store = state_of(parameters.front()).store;
  std::vector<std::size_t> indices;
  std::vector<Tensor> others;
  for (const Tensor& parameter : parameters) {
    if (state_of(parameter).store == store) {
      indices.push_back(state_of(parameter).index);
    } else {
      others.push_back(parameter);
    }
  }
  const auto rest = [&] { return with_whole(others, body); };
  return store != nullptr ? store->with_whole(indices, rest) : rest();
}

}  // namespace tutti::nn
