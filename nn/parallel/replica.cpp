#include "nn/parallel/replica.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <tutti/random.h>

#include "core/comm/traits.h"
#include "core/training/compression.h"
#include "core/training/random_rank.h"
#include "core/training/tags.h"
#include "core/training/usage.h"
#include "nn/autograd/graph.h"

namespace tutti::nn::detail {
namespace {

/// Compresses on the model's device, and into memory from the tensors' cache.
CommHook compression_hook(DType type) {
  const auto allocate = [](const GradientBucket& bucket, std::size_t bytes) {
    return kernels(bucket.data.device()).allocate(bytes);
  };
  const auto convert = [](View from, View to) {
    const Shape shape = {static_cast<std::int64_t>(from.count())};
    copy_into(borrow(to, shape), borrow(from, shape));
  };
  return tutti::detail::compression_hook(type, {allocate, convert});
}

/// Changes when a buffer is written or replaced. It holds their storages, so no address recurs.
using BufferVersions = std::vector<std::pair<std::shared_ptr<Storage>, std::uint64_t>>;

BufferVersions buffer_versions(const Module& module) {
  BufferVersions versions;
  for (const NamedTensor& buffer : module.named_buffers()) {
    const std::shared_ptr<Storage>& storage = state_of(buffer.tensor).storage;
    versions.emplace_back(storage, storage->version);
  }
  return versions;
}

void check_all_belong(const Module& module, const ParameterOwner* owner) {
  const ModuleState& state = Access::state(module);
  for (const auto& [name, tensor] : state.parameters) {
    if (tensor.defined() && state_of(tensor).owner != owner) {
      fail(ErrorKind::InvalidState,
           "the parameter \"{}\", {}, came into the model after it was wrapped, so its gradient "
           "would not be averaged. Complete the model first.",
           name, to_string(tensor));
    }
  }
  for (const ModuleState::Child& child : state.children) check_all_belong(*child.module, owner);
}

}  // namespace

Replica::Replica(std::shared_ptr<Module> module, const Communicator& group, DdpOptions options,
                 CallSite site)
    : parameters_(module->named_parameters()),
      device_(parameters_.empty() ? Device() : parameters_.front().tensor.device()),
      places_(parameters_.size()),
      hook_(options.compression && group.size() > 1 ? compression_hook(*options.compression)
                                                    : options.comm_hook),
      module_(std::move(module)),
      group_(group),
      options_(std::move(options)),
      site_(site),
      first_tag_(tutti::detail::reserve_tags(group, site)),
      has_buffers_(!module_->named_buffers().empty()),
      in_shared_memory_(tutti::detail::traits_of(group, device_).prefers_fused_updates),
      virtual_block_(std::max(1, options_.virtual_ranks / group.size())),
      virtual_used_(parameters_.size()) {}

Replica::~Replica() {
  if (options_.virtual_ranks > 0) tutti::detail::set_virtual_random_rank(std::nullopt);
  for (Module* module : intercepted_) Access::state(*module).around_forward = nullptr;
  for (const NamedTensor& named : parameters_) {
    TensorState& state = *Access::state(named.tensor);
    state.owner = nullptr;
    state.has_grad = false;
    state.grad = {};
  }
}

void Replica::attach() {
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    parameter(index).owner = this;
    parameter(index).index = index;
    ++parameter(index).storage->version;
  }
  broadcast_buffers(0);
  reset_step();
  intercept(*module_, [this](const Forward& body) { return run_forward(body); });
  release_cached_memory(device_);
}

std::vector<int> Replica::local_ranks() const {
  std::vector<int> ranks(virtual_block_);
  std::iota(ranks.begin(), ranks.end(), group_.rank() * virtual_block_);
  return ranks;
}

void Replica::reset_step() {
  for (const NamedTensor& named : parameters_) named.tensor.zero_grad();
  unexchanged_ = false;
  buffers_due_ = true;
  choose_random_stream();
}

void Replica::choose_random_stream() const {
  if (options_.virtual_ranks == 0) return tutti::detail::set_random_rank(group_.rank());
  tutti::detail::set_virtual_random_rank(group_.rank() * virtual_block_ + virtual_done_);
}

// The forward pass.

void Replica::intercept(Module& module, std::function<Tensor(const Forward&)> around) {
  auto& current = Access::state(module).around_forward;
  if (current) {
    current = [outer = std::move(around), inner = current](const Forward& body) {
      return outer([&] { return inner(body); });
    };
  } else {
    current = std::move(around);
  }
  intercepted_.push_back(&module);
}

Tensor Replica::run_forward(const Forward& body) {
  if (!is_grad_enabled()) return body();
  check_all_belong(*module_, this);
  if (options_.broadcast_buffers && module_->is_training() && has_buffers_ &&
      std::exchange(buffers_due_, false)) {
    broadcast_buffers(buffer_source());
  }
  Tensor output = options_.virtual_ranks > 0 ? run_virtual_rank(body) : body();
  const auto is_trained = [](const NamedTensor& named) { return named.tensor.requires_grad(); };
  if (!std::ranges::any_of(parameters_, is_trained)) return output;
  const auto check_turn = [this, turn = virtual_done_] {
    if (turn == virtual_done_) return;
    fail(ErrorKind::InvalidState,
         "this forward pass ran as another virtual rank. Follow each rank's forward pass with its "
         "backward pass.");
  };
  // With the mark, a rank whose pass reaches no parameter still takes part in the exchange.
  return mark(output, check_turn, {});
}

Tensor Replica::run_virtual_rank(const Forward& body) const {
  choose_random_stream();
  const BufferVersions versions = has_buffers_ ? buffer_versions(*module_) : BufferVersions();
  const std::mt19937 shared = shared_generator();
  Tensor output = body();
  if (has_buffers_ && buffer_versions(*module_) != versions) {
    fail(ErrorKind::InvalidState,
         "the forward pass changed a buffer, so its results would depend on how virtual ranks are "
         "spread over processes. Train this model without virtual ranks.");
  }
  if (shared_generator() != shared) {
    fail(ErrorKind::InvalidState,
         "the forward pass drew from shared_generator(), so its results would depend on how "
         "virtual ranks are "
         "spread over processes. Seed a generator with rank_random().");
  }
  return output;
}

Tensor Replica::mark(const Tensor& output, std::function<void()> announce,
                     std::function<void()> entered) {
  if (!output.defined() || output.dtype() != DType::Float32) return output;
  Tensor marked = output.detach();
  const std::weak_ptr<Replica> self = weak_from_this();
  Node& node =
      attach_node(marked, {output}, [self, entered = std::move(entered)](const Tensor& gradient) {
        if (entered && !self.expired()) entered();
        return std::vector{gradient};
      });
  node.owner = self;
  node.announce = std::move(announce);
  return marked;
}

void Replica::broadcast_buffers(int source) {
  if (group_.size() == 1) return;
  std::vector<Work> pending;
  for (const NamedTensor& buffer : module_->named_buffers()) {
    pending.push_back(group_.broadcast_async(buffer.tensor, source, call(pending.size())));
  }
  for (Work& work : pending) work.wait();
}

// The backward pass.

void Replica::begin_backward(bool is_only_owner) {
  check_intact();
  if (in_pass_) {
    fail(ErrorKind::InvalidState, "backward cannot run inside another backward of the same model");
  }
  const auto has_gradient = [this](const Flat& flat) { return any_gradient(flat); };
  if (options_.virtual_ranks > 0 && !unexchanged_ && std::ranges::any_of(flats_, has_gradient)) {
    fail(ErrorKind::InvalidState,
         "with virtual ranks each step starts without gradients. Call the model's zero_grad(), and "
         "accumulate under no_sync().");
  }
  pass_syncs_ = pauses_ == 0;
  // Ranks that leave different parameters unused would interleave two models' buckets differently.
  starts_early_ = is_only_owner || options_.shard == Shard::Full;
  prepare_pass();
  in_pass_ = true;
  unexchanged_ = true;
}

void Replica::end_backward() {
  in_pass_ = false;
  try {
    finish_pass();
    if (!pass_syncs_ || !add_virtual_rank()) return;
    exchange_gradients();
  } catch (const tutti::detail::UnusedGradients&) {
    throw;
  } catch (...) {
    abandon_backward();
    throw;
  }
  unexchanged_ = false;
  buffers_due_ = true;
}

bool Replica::add_virtual_rank() {
  if (virtual_block_ == 1) return true;
  const bool is_last = ++virtual_done_ == virtual_block_;
  for (Flat& flat : flats_) {
    if (!flat.is_trained) continue;
    open_gradients(flat);
    zero_missing_gradients(flat);
    if (is_last) {
      flat.virtual_sum.finish(flat.gradients);
    } else {
      flat.virtual_sum.add(flat.gradients);
    }
  }
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    const bool used = virtual_used_[index] || parameter(index).has_grad;
    parameter(index).has_grad = used && is_last;
    virtual_used_[index] = used && !is_last;
  }
  if (is_last) virtual_done_ = 0;
  choose_random_stream();
  return is_last;
}

void Replica::abandon_backward() {
  in_pass_ = false;
  damage_ = "a backward pass failed midway: " + tutti::detail::current_cause();
  // Some buckets may be on their way, and the other ranks wait for the rest.
  if (group_.size() > 1) group_.abort(damage_);
}

void Replica::finish_mean(const Tensor& sum) const {
  if (virtual_block_ == 1) return;
  map_into(sum, MapOp::DivideByScalar, sum, sum, static_cast<float>(options_.virtual_ranks));
}

bool Replica::any_gradient(const Flat& flat) const {
  return std::ranges::any_of(flat.members, [&](auto index) { return parameter(index).has_grad; });
}

void Replica::zero_missing_gradients(const Flat& flat) const {
  for (const std::size_t index : flat.members) {
    if (!parameter(index).has_grad) fill_into(within_whole(flat.gradients, index), 0);
  }
}

void Replica::all_or_broken(const char* consequence, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    damage_ = fmt::format("{}: {}", consequence, tutti::detail::cause_of(error));
    throw;
  }
}

void Replica::check_intact() const {
  if (damage_.empty()) return;
  fail(ErrorKind::InvalidState,
       "the model can be neither trained nor saved, because {}\nRestart the program from the last "
       "checkpoint.",
       damage_);
}

void Replica::check_exchanged() const {
  check_intact();
  if (virtual_done_ > 0) {
    fail(ErrorKind::InvalidState,
         "only {} of this process's {} virtual ranks have run in this step. Make one backward pass "
         "for each of local_ranks().",
         virtual_done_, virtual_block_);
  }
  if (unexchanged_) {
    fail(ErrorKind::InvalidState,
         "the gradients have not been averaged over the ranks. Make the step's last backward pass "
         "outside no_sync().");
  }
}

// Slices.

bool Replica::is_averaged(std::size_t index) const {
  return places_[index] && flats_[places_[index]->flat].is_trained;
}

bool Replica::is_sharded(std::size_t index) const {
  return options_.shard != Shard::None && places_[index];
}

Slice Replica::slice(std::size_t index) const { return slice_of_rank(index, group_.rank()); }

Slice Replica::slice_of_rank(std::size_t index, int rank) const {
  const std::int64_t count = parameter(index).numel;
  if (!is_sharded(index)) return {0, count};
  const auto [flat, offset] = *places_[index];
  const std::int64_t shard = flats_[flat].size / group_.size();
  const std::int64_t first = std::clamp<std::int64_t>(rank * shard - offset, 0, count);
  return {first, std::clamp<std::int64_t>((rank + 1) * shard - offset, 0, count) - first};
}

Tensor Replica::shard_of(const Tensor& whole) const {
  const std::int64_t shard = whole.numel() / group_.size();
  return flat_view(whole, group_.rank() * shard, shard);
}

Tensor Replica::within_whole(const Tensor& whole, std::size_t index) const {
  const TensorState& state = parameter(index);
  return view_of(whole, state.shape, state.strides,
                 state_of(whole).offset + places_[index]->offset);
}

Tensor Replica::within_shard(const Tensor& shard, std::size_t index) const {
  const Slice own = slice(index);
  return flat_view(shard, places_[index]->offset + own.first - group_.rank() * shard.numel(),
                   own.count);
}

void Replica::point_into(const Tensor& weights, std::size_t index) const {
  Storage& storage = *parameter(index).storage;
  storage.fill = nullptr;
  storage.memory = std::shared_ptr<void>(state_of(weights).storage->memory,
                                         data_of(weights) + places_[index]->offset);
}

Tensor Replica::gather(std::size_t index, const Tensor& slice) {
  check_intact();
  std::vector<std::size_t> counts(group_.size());
  for (int rank = 0; rank < group_.size(); ++rank) counts[rank] = slice_of_rank(index, rank).count;
  Tensor whole = empty(parameter(index).shape, DType::Float32, device_);
  group_.all_gather_uneven(slice, whole, counts, call(index));
  return whole;
}

void Replica::sum_over_ranks(const Tensor& values) {
  if (group_.size() > 1) group_.all_reduce(values, Op::Sum, call());
}

}  // namespace tutti::nn::detail
