// SGD, Adam and AdamW: from their options to their kernels.
#include <cmath>
#include <limits>

#include "core/base/log.h"
#include "nn/optim/optimizer_state.h"
#include "nn/tensor/kernel_batch.h"

namespace tutti::nn {

using namespace detail;

namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

void check_option(const char* name, double value, double limit = kNoLimit) {
  if (value >= 0 && value < limit) return;
  refuse("{} must be 0 or more{}, not {}", name,
         limit == kNoLimit ? "" : fmt::format(" and below {}", limit), value);
}

float single(double value) { return static_cast<float>(value); }

/// The shortest text that gives `value` back. Adding 0 turns -0 into 0.
std::string option_text(double value) { return fmt::format("{}", value + 0.0); }

/// `point` sets the kernel's pointers to the moments, from element `first` of the slice.
template <class Kernel, class Point>
ParameterUpdate update_with(const Slot& slot, Kernel kernel, Point point) {
  return {slot.parameter, [&slot, kernel, point](KernelBatch& batch, Slice part, float* weights,
                                                 const float* gradients) {
            Kernel placed = kernel;
            placed.count = part.count;
            placed.weights = weights;
            placed.gradients = gradients;
            point(placed, slot.moments, part.first);
            batch.add(slot.parameter.device(), placed);
          }};
}

ParameterGroup sgd_group(const SgdOptions& options) {
  check_option("momentum", options.momentum);
  check_option("dampening", options.dampening);
  check_option("weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    refuse("Nesterov's method needs a momentum above 0, and no dampening");
  }
  ParameterGroup group{.lr = options.lr,
                       .options = {{"kind", "SGD"},
                                   {"lr", option_text(options.lr)},
                                   {"momentum", option_text(options.momentum)},
                                   {"dampening", option_text(options.dampening)},
                                   {"weight_decay", option_text(options.weight_decay)},
                                   {"nesterov", options.nesterov ? "true" : "false"}}};
  if (options.momentum != 0) group.moment_names = {"momentum_buffer"};
  group.rule = [options](const Slot& slot, double lr) {
    const SgdUpdate kernel{.lr = single(lr),
                           .weight_decay = single(options.weight_decay),
                           .momentum = single(options.momentum),
                           .gradient_share = single(slot.step == 1 ? 1 : 1 - options.dampening),
                           .nesterov = options.nesterov};
    return update_with(slot, kernel, [](SgdUpdate& placed, auto& moments, std::int64_t first) {
      if (!moments.empty()) placed.velocities = data_of(moments[0]) + first;
    });
  };
  return group;
}

ParameterGroup adam_group(const AdamOptions& options, bool decoupled) {
  const double decay = options.weight_decay.value_or(decoupled ? 0.01 : 0);
  check_option("beta1", options.beta1, 1);
  check_option("beta2", options.beta2, 1);
  check_option("eps", options.eps);
  check_option("weight_decay", decay);
  ParameterGroup group{.lr = options.lr,
                       .options = {{"kind", decoupled ? "AdamW" : "Adam"},
                                   {"lr", option_text(options.lr)},
                                   {"beta1", option_text(options.beta1)},
                                   {"beta2", option_text(options.beta2)},
                                   {"eps", option_text(options.eps)},
                                   {"weight_decay", option_text(decay)}},
                       .moment_names = {"exp_avg", "exp_avg_sq"}};
  group.rule = [=](const Slot& slot, double lr) {
    const auto step = static_cast<double>(slot.step);
    const AdamUpdate kernel{
        .gradient_decay = single(decoupled ? 0 : decay),
        .weight_factor = single(decoupled ? 1 - lr * decay : 1),
        .mean_share = single(1 - options.beta1),
        .beta2 = single(options.beta2),
        .square_share = single(1 - options.beta2),
        .step_size = single(lr / (1 - std::pow(options.beta1, step))),
        .root_correction = single(1 / std::sqrt(1 - std::pow(options.beta2, step))),
        .eps = single(options.eps)};
    return update_with(slot, kernel, [](AdamUpdate& placed, auto& moments, std::int64_t first) {
      placed.means = data_of(moments[0]) + first;
      placed.squares = data_of(moments[1]) + first;
    });
  };
  return group;
}

/// PyTorch gives a new group the constructor's value of each option that is left out. A struct
/// cannot tell that from a default that was written out, so the newest group keeps those of its
/// options that equal `defaults`, with a warning where that makes a difference.
void warn_of_defaults(const OptimizerState& state,
                      const std::map<std::string, std::string>& defaults) {
  std::string list;
  for (const auto& [name, value] : defaults) {
    const std::string& inherited = state.groups.front().options.at(name);
    if (state.groups.back().options.at(name) != value || inherited == value) continue;
    list +=
        fmt::format("\n  {} is {}, where the optimizer was made with {}", name, value, inherited);
  }
  if (list.empty()) return;
  tutti::detail::log(
      LogLevel::Warning,
      fmt::format("parameter group {} has default options, since add_param_group does not inherit "
                  "as in PyTorch{}\nPass the values that you want, and .allow_defaults = true if "
                  "these are meant.",
                  state.groups.size() - 1, list));
}

void add_adam_group(OptimizerState& state, const std::vector<Tensor>& parameters,
                    const AdamOptions& options, bool decoupled) {
  state.add_group(parameters, adam_group(options, decoupled));
  if (options.allow_defaults) return;
  auto defaults = adam_group({}, decoupled).options;
  if (options.weight_decay) defaults.erase("weight_decay");
  warn_of_defaults(state, defaults);
}

}  // namespace

SGD::SGD(const std::vector<Tensor>& parameters, const SgdOptions& options) {
  add_param_group(parameters, options);
}

void SGD::add_param_group(const std::vector<Tensor>& parameters, const SgdOptions& options) {
  OptimizerState& state = *Access::state(*this);
  state.add_group(parameters, sgd_group(options));
  if (!options.allow_defaults) warn_of_defaults(state, sgd_group({}).options);
}

Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_param_group(parameters, options);
}

void Adam::add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_adam_group(*Access::state(*this), parameters, options, /*decoupled=*/false);
}

AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_param_group(parameters, options);
}

void AdamW::add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_adam_group(*Access::state(*this), parameters, options, /*decoupled=*/true);
}

}  // namespace tutti::nn
