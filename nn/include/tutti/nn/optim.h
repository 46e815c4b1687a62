// Optimizers, learning-rate schedules and clipping, with PyTorch's formulas and defaults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <tutti/nn/module.h>
#include <tutti/nn/tensor.h>

namespace tutti::nn {

namespace detail {
struct OptimizerState;
}  // namespace detail

/// What `SGD`, `Adam` and `AdamW` share. One may be made before or after its model is wrapped.
class TUTTI_API Optimizer {
 public:
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;
  virtual ~Optimizer();

  /// Updates the parameters that have a gradient. Collective if they are sharded, and then a
  /// `Mismatch` unless all ranks have the same rates and options.
  void step();
  /// Removes the gradients, which costs no pass over them.
  void zero_grad();

  /// The number of parameter groups. The constructor makes group 0.
  std::size_t group_count() const;
  /// The learning rate of a parameter group.
  double lr(std::size_t group = 0) const;
  void set_lr(double lr, std::size_t group = 0);

  /// "param_groups/G/lr" (float64), and for each parameter, by its name in `model`: "NAME/step"
  /// (int64) and "NAME/momentum_buffer", or "NAME/exp_avg" and "NAME/exp_avg_sq". The list is the
  /// same before the first step, with zeros.
  std::vector<StateEntry> state(const Module& model) const;

 protected:
  Optimizer();

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::OptimizerState> state_;
};

/// Options of one parameter group of `SGD`.
struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  /// `add_param_group` inherits nothing from the constructor, so it warns of an option that has its
  /// default where the constructor got another value. True silences that warning.
  bool allow_defaults = false;
};

/// Stochastic gradient descent, with optional momentum.
class TUTTI_API SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& parameters, const SgdOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const SgdOptions& options);
};

/// Options of one parameter group of `Adam` or `AdamW`.
struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// By default 0 for `Adam` and 0.01 for `AdamW`.
  std::optional<double> weight_decay = {};
  /// As in `SgdOptions`.
  bool allow_defaults = false;
};

/// Adam, which adds weight decay to the gradient.
class TUTTI_API Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

/// Adam with decoupled weight decay, which it applies to the weights.
class TUTTI_API AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

/// The rate after `step` steps of the scheduler, for a group that began with `base_lr`.
using Schedule = std::function<double(double base_lr, std::int64_t step)>;

TUTTI_API Schedule constant_schedule();
/// Multiplies the rate by `gamma` every `step_size` steps.
TUTTI_API Schedule step_schedule(std::int64_t step_size, double gamma = 0.1);
/// Half a cosine, down to `min_lr` after `steps`.
TUTTI_API Schedule cosine_schedule(std::int64_t steps, double min_lr = 0);
/// Rises evenly from 1 / `steps` of the rate to all of it, and then begins `after` at its step 0.
TUTTI_API Schedule warmup_schedule(std::int64_t steps, Schedule after = constant_schedule());

/// Sets the rates of all of an optimizer's groups, from now on. It replaces any earlier scheduler.
class TUTTI_API Scheduler {
 public:
  Scheduler(Optimizer& optimizer, Schedule schedule);

  /// Call it after `Optimizer::step`, or after each epoch. Throws once another has replaced it.
  void step();
  std::int64_t step_count() const;
  /// Carries on as if all groups had begun with `lr`, as after loading a run that diverged.
  void set_base_lr(double lr);
  /// "step" (int64) and "param_groups/G/base_lr" (float64). Writing them sets the rates, except
  /// those that were just loaded with the optimizer's own state.
  std::vector<StateEntry> state() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::OptimizerState> optimizer_;
  /// How many schedulers the optimizer had before this one.
  std::size_t number_ = 0;
};

/// Scales the gradients so that their joint L2 norm is at most `max_norm`, and returns the norm
/// that they had, as a scalar. Collective if the parameters are sharded, and then a `Mismatch`
/// unless all ranks pass the same.
TUTTI_API Tensor clip_grad_norm(const std::vector<Tensor>& parameters, float max_norm);

}  // namespace tutti::nn
