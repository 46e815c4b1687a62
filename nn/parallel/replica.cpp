#include "nn/parallel/replica.h"

#include <algorithm>
#include <utility>

#include "core/agreement/compare.h"
#include "core/training/compression.h"
#include "core/training/tags.h"
#include "core/training/usage.h"
#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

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

void check_all_belong(const Module& module, const GradientSink* sink) {
  const ModuleState& state = Access::state(module);
  for (const auto& [name, tensor] : state.parameters) {
    if (tensor.defined() && state_of(tensor).sink != sink) {
      fail(ErrorKind::InvalidState,
           "the parameter \"{}\", {}, came into the model after it was wrapped, so its gradient "
           "would not be averaged. Complete the model first.",
           name, to_string(tensor));
    }
  }
  for (const ModuleState::Child& child : state.children) check_all_belong(*child.module, sink);
}

}  // namespace

Replica::Replica(std::shared_ptr<Module> module, const Communicator& group, DdpOptions options,
                 CallSite site)
    : layout_(module->named_parameters(), group.rank(), group.size(), options.shard != Shard::None),
      hook_(options.compression && group.size() > 1 ? compression_hook(*options.compression)
                                                    : options.comm_hook),
      module_(std::move(module)),
      group_(group),
      options_(std::move(options)),
      site_(site),
      first_tag_(tutti::detail::reserve_tags(group, site)),
      has_buffers_(!module_->named_buffers().empty()),
      virtual_ranks_(options_.virtual_ranks, group, layout_.device()),
      pass_weights_(std::max(options_.virtual_ranks, group.size())) {}

Replica::~Replica() {
  for (Module* module : intercepted_) Access::state(*module).around_forward = nullptr;
  for (const NamedTensor& named : layout_.parameters()) {
    TensorState& state = *Access::state(named.tensor);
    state.sink = nullptr;
    state.store = nullptr;
    state.has_grad = false;
    state.grad = {};
  }
}

void Replica::attach() {
  for (std::size_t index = 0; index < layout_.parameters().size(); ++index) {
    TensorState& state = parameter(index);
    state.sink = this;
    state.store = this;
    state.index = index;
    ++state.storage->version;
  }
  broadcast_buffers(0, call());
  reset_step();
  intercept(*module_, [this](const Forward& body) { return run_forward(body); });
  release_cached_memory(layout_.device());
}

void Replica::reset_step() {
  for (const NamedTensor& named : layout_.parameters()) named.tensor.zero_grad();
  step_.finish();
  virtual_ranks_.choose_random_stream();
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
      step_.take_buffers_due()) {
    broadcast_buffers(buffer_source(), call());
  }
  Tensor output =
      virtual_ranks_.are_on() ? virtual_ranks_.run_forward(*module_, has_buffers_, body) : body();
  const auto is_trained = [](const NamedTensor& named) { return named.tensor.requires_grad(); };
  if (!std::ranges::any_of(layout_.parameters(), is_trained)) return output;
  const auto check_turn = [this, turn = virtual_ranks_.turn()] {
    if (turn == virtual_ranks_.turn()) return;
    fail(ErrorKind::InvalidState,
         "this forward pass ran as another virtual rank. Follow each rank's forward pass with its "
         "backward pass.");
  };
  // With the mark, a rank whose pass reaches no parameter still takes part in the exchange.
  return mark(output, std::make_shared<Scope>(end_scope(check_turn)));
}

Scope Replica::end_scope(std::function<void()> announce, std::function<void()> enter) {
  return {weak_from_this(), next_sequence(), std::move(announce), std::move(enter)};
}

void Replica::broadcast_buffers(int source, CallOptions options) {
  if (group_.size() == 1) return;
  std::vector<Work> pending;
  for (const NamedTensor& buffer : module_->named_buffers()) {
    pending.push_back(group_.broadcast_async(buffer.tensor, source, options));
    ++options.tag;
  }
  for (Work& work : pending) work.wait();
}

// The backward pass.

void Replica::begin_backward(bool is_only_sink) {
  step_.check_idle();
  if (virtual_ranks_.are_on() && !step_.has_local_gradients() && has_gradients()) {
    fail(ErrorKind::InvalidState,
         "with virtual ranks each step starts without gradients. Call the model's zero_grad(), and "
         "accumulate under no_sync().");
  }
  pass_weights_.begin_pass({.rank = mean().block().first + virtual_ranks_.turn(),
                            .begins_step = !step_.has_local_gradients(),
                            .finds_gradients = has_gradients(),
                            .follows_a_turn = virtual_ranks_.turn() > 0});
  // Ranks that leave different parameters unused would interleave two models' buckets differently.
  const bool keeps_order = is_only_sink || options_.shard == Shard::Full;
  step_.plan_pass(keeps_order && !virtual_ranks_.take_turns());
  // Compression must see gradients of their true size, or float16 would overflow. Otherwise the
  // factor comes last, as it has to with virtual ranks, so that the bits are the same.
  if (hook_ && step_.pass_syncs()) {
    apply_pass_weights([this](std::size_t index) {
      return layout_.within_whole(layout_.flat_of(index).gradients, index);
    });
  }
  prepare_pass();
  step_.begin_pass();
}

void Replica::end_backward() {
  step_.end_pass();
  try {
    finish_pass();
    pass_weights_.end_pass(has_gradients());
    if (!step_.pass_syncs()) return;
    const auto open = [this](Flat& flat) { open_gradients(flat); };
    if (virtual_ranks_.take_turns() && !virtual_ranks_.end_turn(layout_, open)) {
      return pass_weights_.end_pass(false);
    }
    exchange_gradients();
    apply_pass_weights([this](std::size_t index) { return gradient_slice(index); });
  } catch (const tutti::detail::UnusedGradients&) {
    throw;
  } catch (...) {
    abandon_backward();
    throw;
  }
  step_.finish();
}

bool Replica::has_gradients() const {
  return std::ranges::any_of(layout_.flats(),
                             [this](const Flat& flat) { return layout_.any_gradient(flat); });
}

void Replica::apply_pass_weights(const std::function<Tensor(std::size_t)>& gradient_of) {
  if (!pass_weights_.are_pending()) return;
  announce_pass_weights();
  const float factor = pass_weights_.exchange(group_, call());
  for (std::size_t index = 0; index < layout_.parameters().size(); ++index) {
    if (!parameter(index).has_grad) continue;
    const Tensor values = gradient_of(index);
    map_into(values, MapOp::MultiplyScalar, values, values, factor);
  }
}

void Replica::abandon_backward() {
  const std::string reason = "a backward pass failed midway: " + tutti::detail::current_cause();
  step_.end_pass();
  step_.mark_broken(reason);
  // Some buckets may be on their way, and the other ranks wait for the rest.
  if (group_.size() > 1) group_.abort(reason);
}

// For optimizers.

void Replica::check_exchanged() const {
  step_.check_intact();
  virtual_ranks_.check_all_done();
  step_.check_exchanged();
}

void Replica::require_same_rules(std::span<const std::string_view> rules) {
  if (group_.size() == 1) return;
  std::vector<std::string> lines;
  for (std::size_t index = 0; index < rules.size(); ++index) {
    if (index > 0 && rules[index] == rules[index - 1]) continue;
    lines.push_back(fmt::format("from {} on: {}", layout_.parameters()[index].name,
                                rules[index].empty() ? "no update" : rules[index]));
  }
  lines.push_back(fmt::format("up to {}", layout_.parameters()[rules.size() - 1].name));
  bool agree = false;
  step_.all_or_broken("an optimizer's step failed, which other ranks may have taken",
                      [&] { agree = tutti::detail::is_same_on_all(group_, lines, call()); });
  if (agree) return;
  tutti::detail::require_same_lines(
      group_, lines, "the optimizer's options",
      "Each rank updates a part of a sharded model, so all need the same rates and options. Take "
      "them from values that all ranks share, such as tutti::mean(world, loss).",
      call());
}

Tensor Replica::gather(std::size_t index, const Tensor& slice) {
  check_intact();
  std::vector<std::size_t> counts(group_.size());
  for (int rank = 0; rank < group_.size(); ++rank) {
    counts[rank] = layout_.slice_of_rank(index, rank).count;
  }
  Tensor whole = empty(parameter(index).shape, DType::Float32, layout_.device());
  group_.all_gather_uneven(slice, whole, counts, call(index));
  return whole;
}

void Replica::sum_over_ranks(const Tensor& values) {
  if (group_.size() > 1) group_.all_reduce(values, Op::Sum, call());
}

}  // namespace tutti::nn::detail
