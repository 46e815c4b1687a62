// The base class of layers and models.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <tutti/nn/tensor.h>

namespace tutti::nn {

namespace detail {
struct ModuleState;
}  // namespace detail

/// A parameter or a buffer, with its name in the model.
struct NamedTensor {
  std::string name = {};
  Tensor tensor = {};
};

/// One whole tensor of a model's, an optimizer's or a scheduler's state, however it is sharded. It
/// is valid while its source lives. All ranks read, or write, the same entries in the same order.
struct StateEntry {
  std::string name = {};
  DType dtype = DType::Float32;
  Shape shape = {};
  /// The value, contiguous and on the CPU, to be read only. Collective where it is sharded.
  std::function<Tensor()> read = {};
  /// Takes the whole value on every rank: of this shape, and any type and device.
  std::function<void(const Tensor&)> write = {};
};

/// A part of a model. Derive from it, register what it owns in the constructor, and override
/// `forward`. Names are PyTorch's: "0.weight", "heads.1.bias".
class TUTTI_API Module {
 public:
  Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module();

  /// Runs `forward`.
  Tensor operator()(const Tensor& input);
  /// Runs `body` as this module's forward pass, for one that takes other arguments.
  Tensor call(const std::function<Tensor()>& body);

  /// With those of all submodules. A tied parameter appears once, under its first name.
  std::vector<NamedTensor> named_parameters() const;
  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_buffers() const;
  /// Parameters and buffers, as in PyTorch's `state_dict`: a tied one appears under each name.
  std::vector<StateEntry> state() const;
  /// Visits this module, named "", and then each submodule, parents first.
  void for_each_module(const std::function<void(const std::string& name, Module&)>& visit);

  /// Puts this module and its submodules into training mode, or evaluation mode.
  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const;
  /// Moves parameters and buffers; handles on them stay valid. Call it before wrapping the model.
  void to(Device device);
  /// False freezes all parameters, with those of the submodules.
  void set_requires_grad(bool value);
  void zero_grad();

 protected:
  /// Computes the module's result. Callers reach it through `operator()`.
  virtual Tensor forward(const Tensor& input);

  /// The result lives as long as the module; assigning another parameter to it ties the two.
  /// `value` may be no tensor, as for a bias that is turned off.
  Tensor& register_parameter(std::string name, Tensor value);
  /// For state that has no gradient. Change it in place.
  Tensor& register_buffer(std::string name, Tensor value);
  /// An empty name adds no prefix to the names inside `module`.
  template <class M>
  std::shared_ptr<M> register_module(std::string name, std::shared_ptr<M> module) {
    add_child(std::move(name), module);
    return module;
  }

 private:
  friend struct detail::Access;
  void add_child(std::string name, std::shared_ptr<Module> module);

  std::unique_ptr<detail::ModuleState> state_;
};

}  // namespace tutti::nn
