#include "nn/parallel/units.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "nn/modules/module_state.h"

namespace tutti::nn::detail {
namespace {

class Cutter {
 public:
  Cutter(const Module& model, const DdpOptions& options) : options_(options) {
    const std::vector<Tensor> parameters = model.parameters();
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      parameters_[Access::state(parameters[index])] = {index};
    }
  }

  void visit(Module& module, const std::string& name) {
    if (!visited_.insert(&module).second) return;
    const ModuleState& state = Access::state(module);
    if (options_.is_unit && options_.is_unit(name, module)) {
      return add_user(module, module.parameters());
    }
    std::vector<Tensor> own;
    for (const NamedTensor& parameter : state.parameters) {
      if (parameter.tensor.defined()) own.push_back(parameter.tensor);
    }
    add_user(module, own);
    for (const auto& child : state.children) visit(*child.module, join_names(name, child.name));
  }

  Units result;

 private:
  struct Parameter {
    std::size_t index = 0;
    std::optional<std::size_t> unit = {};
  };

  void add_user(Module& module, const std::vector<Tensor>& tensors) {
    Units::User user{&module};
    std::optional<std::size_t> trained;
    std::optional<std::size_t> frozen;
    for (const Tensor& tensor : tensors) {
      Parameter& parameter = parameters_.at(Access::state(tensor));
      if (!parameter.unit) {
        std::optional<std::size_t>& unit = tensor.requires_grad() ? trained : frozen;
        if (!unit) {
          unit = result.members.size();
          result.members.emplace_back();
        }
        parameter.unit = unit;
        result.members[*unit].push_back(parameter.index);
      }
      if (std::ranges::count(user.units, *parameter.unit) == 0)
        user.units.push_back(*parameter.unit);
    }
    if (!user.units.empty() || result.users.empty()) result.users.push_back(std::move(user));
  }

  const DdpOptions& options_;
  std::unordered_map<const TensorState*, Parameter> parameters_;
  std::unordered_set<const Module*> visited_;
};

}  // namespace

Units cut_into_units(Module& model, const DdpOptions& options) {
  Cutter cutter(model, options);
  cutter.visit(model, "");
  return std::move(cutter.result);
}

}  // namespace tutti::nn::detail
