// Shard::Full. A unit's weights are whole only while a module that uses them runs, forward or
// backward, and its gradients only until their reduce-scatter is done.
//
// Collectives start only where a pass enters or leaves such a module, never when a gradient happens
// to be ready. So ranks that take different branches inside a unit still agree on their order.
#include <algorithm>
#include <deque>
#include <numeric>
#include <set>
#include <utility>

#include "core/agreement/compare.h"
#include "core/comm/traits.h"
#include "core/training/layout.h"
#include "core/training/usage.h"
#include "nn/autograd/graph.h"
#include "nn/parallel/replica.h"
#include "nn/parallel/unit_weights.h"
#include "nn/parallel/units.h"
#include "nn/tensor/kernel_batch.h"
#include "nn/tensor/launch.h"

namespace tutti::nn::detail {
namespace {

std::vector<std::string> trained_names(const std::vector<NamedTensor>& parameters) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : parameters) {
    if (tensor.requires_grad()) names.push_back(name);
  }
  return names;
}

class FullyShardedReplica final : public Replica {
 public:
  FullyShardedReplica(std::shared_ptr<Module> model, const Communicator& group,
                      const DdpOptions& options, CallSite site)
      : Replica(std::move(model), group, options, site),
        usage_(trained_names(layout_.parameters()), options.find_unused_parameters,
               options.static_graph),
        reduces_at_once_(tutti::detail::traits_of(group, layout_.device()).prefers_fused_updates) {
    Units units = cut_into_units(module(), options);
    users_ = std::move(units.users);
    lay_out(units.members);
    weights_.emplace(layout_, group, call(), [this] { return virtual_ranks().is_extra_turn(); });
    for (std::size_t user = 0; user < users_.size(); ++user) {
      intercept(*users_[user].module,
                [this, user](const Forward& body) { return run(user, body); });
    }
    expected_order_.resize(users_.size());
    std::iota(expected_order_.begin(), expected_order_.end(), 0);
  }

  Tensor gradient_buffer(std::size_t index) override {
    const std::size_t unit = layout_.place(index).flat;
    if (traffic_[unit].passes_left == 0) {
      const Storage& storage = *parameter(index).storage;
      fail(ErrorKind::InvalidState, "{}",
           storage.scope == nullptr
               ? storage.when_absent
               : "backward() ran inside with_whole or a forward pass, where sharded parameters "
                 "take no gradient. Return the loss from there, and call it then.");
    }
    Tensor& buffer = parameter(index).grad;
    if (!buffer.defined()) buffer = layout_.within_whole(layout_.flats()[unit].gradients, index);
    return buffer;
  }

  void gradient_ready(std::size_t /*index*/) override {}

  Tensor gradient_slice(std::size_t index) override {
    return layout_.within_shard(layout_.flat_of(index).gradient_shard, index);
  }

  Tensor read_weights(std::size_t index) override { return gather(index, weight_slice(index)); }

  void write_weights(std::size_t index, const Tensor& whole) override {
    weights_->drop_prefetched();
    const Slice own = slice(index);
    copy_into(weight_slice(index), flat_view(dense(whole), own.first, own.count));
    ++parameter(index).storage->version;
  }

  Tensor with_whole(std::span<const std::size_t> indices, const Forward& body) override {
    std::set<std::size_t> units;
    for (const std::size_t index : indices) units.insert(layout_.place(index).flat);
    return run_whole({units.begin(), units.end()}, body);
  }

  void update(std::span<const ParameterUpdate> updates) override {
    weights_->drop_prefetched();
    KernelBatch batch;
    for (const ParameterUpdate& update : updates) {
      const std::size_t index = state_of(update.parameter).index;
      update.apply(batch, {0, slice(index).count}, data_of(weight_slice(index)),
                   data_of(gradient_slice(index)));
    }
    batch.run();
  }

 private:
  /// What is under way for one unit's gradients.
  struct Traffic {
    /// How many of its visits the backward pass has yet to leave.
    int passes_left = 0;
    bool is_reduced = false;
    Exchange reduction = {};
  };

  /// A user's forward pass, or a `with_whole`. Its nodes lie from `first_node` to `last_node`.
  struct Visit {
    std::vector<std::size_t> units = {};
    std::uint64_t first_node = 0;
    std::uint64_t last_node = 0;
  };

  Tensor weight_slice(std::size_t index) const {
    return layout_.within_shard(layout_.flats()[layout_.place(index).flat].weight_shard, index);
  }

  void lay_out(const std::vector<std::vector<std::size_t>>& units) {
    std::vector<std::string> lines;
    for (const std::vector<std::size_t>& members : units) {
      const std::size_t unit = layout_.flats().size();
      layout_.flats().push_back({.is_trained = parameter(members.front()).requires_grad});
      std::size_t size = 0;
      for (const std::size_t index : members) {
        const auto offset = tutti::detail::append_tensor(size, parameter(index).numel);
        layout_.put(index, {unit, static_cast<std::int64_t>(offset)});
        lines.push_back(fmt::format("{} in unit {}", layout_.parameters()[index].name, unit));
      }
      layout_.flats()[unit].size =
          static_cast<std::int64_t>(tutti::detail::padded_size(size, group().size()));
    }
    traffic_.resize(layout_.flats().size());
    tutti::detail::require_same_lines(group(), lines, "the model's units",
                                      "Every rank must pass the same is_unit.", call());
  }

  // The forward pass.

  Tensor run(std::size_t user, const Forward& body) {
    if (user == 0) order_.clear();
    Tensor output = run_whole(users_[user].units, [&] {
      guess_next(user);
      return body();
    });
    if (user == 0) {
      // All ranks must guess alike.
      if (!virtual_ranks().is_extra_turn()) expected_order_ = order_;
      order_.clear();
      weights_->drop_prefetched();
    }
    return output;
  }

  /// Runs `body` with `units` whole, and has them whole again for the nodes that it makes.
  Tensor run_whole(const std::vector<std::size_t>& units, const Forward& body) {
    check_intact();
    const auto scope = is_grad_enabled() && !units.empty() ? std::make_shared<Scope>() : nullptr;
    weights_->hold(units, scope);
    const std::uint64_t first_node = next_sequence();
    Tensor output;
    try {
      const std::uint64_t changes = weights_->count_changes(units);
      output = body();
      if (weights_->count_changes(units) != changes) {
        fail(ErrorKind::InvalidState,
             "a forward pass or with_whole changed a sharded parameter, and the change would be "
             "lost. Make it through the module's state(), or use Shard::Optimizer.");
      }
      // It may be a view of a parameter, whose memory is about to go.
      if (output.defined() && state_of(output).storage->is_sharded()) output = output.clone();
    } catch (...) {
      weights_->let_go(units);
      throw;
    }
    weights_->let_go(units);
    if (scope == nullptr) return output;
    *scope = end_scope([this, done = Visit{units, first_node, next_sequence()}] { plan(done); },
                       [this] { enter_next(); });
    // With the mark, a rank whose branch has used none of the weights still enters the units.
    return needs_backward(units, output) ? mark(output, scope) : output;
  }

  /// Prefetches what came after `user` in the model's last pass, if this one has gone the same way.
  void guess_next(std::size_t user) {
    if (user != 0 && order_.empty()) return;
    order_.push_back(user);
    if (order_.size() < expected_order_.size() && expected_order_[order_.size() - 1] == user) {
      weights_->prefetch(users_[expected_order_[order_.size()]].units);
    }
  }

  bool needs_backward(const std::vector<std::size_t>& units, const Tensor& output) const {
    if (!output.defined()) return false;
    return output.requires_grad() || std::ranges::any_of(units, [&](std::size_t unit) {
             return std::ranges::any_of(layout_.flats()[unit].members,
                                        [&](auto index) { return parameter(index).requires_grad; });
           });
  }

  // The backward pass.

  void prepare_pass() override {
    for (Traffic& traffic : traffic_) traffic.is_reduced = false;
  }

  void plan(const Visit& visit) {
    ahead_.push_back(visit);
    for (const std::size_t unit : visit.units) ++traffic_[unit].passes_left;
  }

  void enter_next() {
    const Visit visit = ahead_.front();
    ahead_.pop_front();
    // Nodes run in falling order, so any visit that began after this one ended is done.
    while (!entered_.empty() && entered_.back().first_node > visit.last_node) leave_last();
    weights_->hold(visit.units);
    entered_.push_back(visit);
    for (const std::size_t unit : visit.units) {
      if (layout_.flats()[unit].is_trained) open_gradients(layout_.flats()[unit]);
    }
    if (!ahead_.empty()) weights_->prefetch(ahead_.front().units);
  }

  void leave_last() {
    const std::vector<std::size_t> units = std::move(entered_.back().units);
    entered_.pop_back();
    weights_->let_go(units);
    for (const std::size_t unit : units) {
      if (--traffic_[unit].passes_left == 0 && layout_.flats()[unit].is_trained &&
          step().pass_starts_early()) {
        start_reduction(unit);
      }
    }
  }

  void finish_pass() override {
    while (!entered_.empty()) leave_last();
  }

  void open_gradients(Flat& flat) override {
    if (flat.gradients.defined()) return;
    flat.gradients = weights_->workspace(flat.size);
    if (layout_.any_gradient(flat)) {
      // As without sharding, a pass adds to the whole mean that an earlier one has left.
      group().all_gather(flat.gradient_shard, flat.gradients, call(&flat - layout_.flats().data()));
      return;
    }
    for (std::size_t member = 0; member < flat.members.size(); ++member) {
      const std::size_t index = flat.members[member];
      const std::int64_t end = layout_.place(index).offset + parameter(index).numel;
      const bool is_last = member + 1 == flat.members.size();
      const std::int64_t next =
          is_last ? flat.size : layout_.place(flat.members[member + 1]).offset;
      fill_into(flat_view(flat.gradients, end, next - end), 0);
    }
  }

  /// One runs at a time, which bounds the memory that whole gradients take.
  void start_reduction(std::size_t unit) {
    finish_reduction();
    Flat& flat = layout_.flats()[unit];
    layout_.zero_missing_gradients(flat);
    traffic_[unit].is_reduced = true;
    traffic_[unit].reduction =
        hook_ ? hook_({group(), unit, flat.gradients, call(unit)})
              : Exchange{mean().start_reduce_scatter(unit, memory_of(flat.gradients),
                                                     memory_of(flat.gradient_shard), call(unit))};
    reducing_ = unit;
    if (reduces_at_once_) finish_reduction();
  }

  void finish_reduction() {
    if (!reducing_) return;
    Flat& flat = layout_.flats()[*reducing_];
    Exchange& reduction = traffic_[*std::exchange(reducing_, std::nullopt)].reduction;
    wait_for_unit(reduction.work);
    if (reduction.then) std::exchange(reduction.then, nullptr)();
    if (hook_) copy_into(flat.gradient_shard, layout_.shard_of(flat.gradients));
    mean().finish(memory_of(flat.gradient_shard));
    for (const std::size_t index : flat.members) parameter(index).grad = {};
    flat.gradients = {};
  }

  void exchange_gradients() override {
    if (virtual_ranks().are_uneven()) weights_->end_extra_pass(virtual_ranks().has_extra_turn());
    for (std::size_t unit = 0; unit < layout_.flats().size(); ++unit) {
      Flat& flat = layout_.flats()[unit];
      if (traffic_[unit].is_reduced || !(flat.gradients.defined() || layout_.any_gradient(flat)))
        continue;
      open_gradients(flat);
      start_reduction(unit);
    }
    finish_reduction();

    std::vector<bool> produced;
    for (std::size_t index = 0; index < layout_.parameters().size(); ++index) {
      if (is_averaged(index)) produced.push_back(parameter(index).has_grad);
    }
    usage_.exchange(group(), produced, call(layout_.flats().size()));
    for (std::size_t index = 0, trained = 0; index < layout_.parameters().size(); ++index) {
      if (is_averaged(index)) parameter(index).has_grad = usage_.used(trained++);
    }
  }

  tutti::detail::GradientUsage usage_;
  /// Where nothing hides a reduction, leaving it pending would only hold its memory for longer.
  const bool reduces_at_once_;
  std::vector<Units::User> users_;
  std::vector<Traffic> traffic_;
  /// Made once the units are laid out.
  std::optional<UnitWeights> weights_;
  /// The users that the model's running forward pass, and its last one, have called.
  std::vector<std::size_t> order_;
  std::vector<std::size_t> expected_order_;
  /// The visits that the backward pass has yet to enter, and those that it is inside.
  std::deque<Visit> ahead_;
  std::vector<Visit> entered_;
  std::optional<std::size_t> reducing_;
};

}  // namespace

std::shared_ptr<Replica> make_fully_sharded(std::shared_ptr<Module> module,
                                            const Communicator& group, const DdpOptions& options,
                                            CallSite site) {
  return std::make_shared<FullyShardedReplica>(std::move(module), group, options, site);
}

}  // namespace tutti::nn::detail
