// Layers, with PyTorch's parameter names, defaults and initial values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <tutti/comm.h>
#include <tutti/nn/module.h>
#include <tutti/nn/ops.h>

namespace tutti::nn {

/// Runs its modules one after another, and names them by position. It also serves as a plain list.
class TUTTI_API Sequential : public Module {
 public:
  explicit Sequential(const std::vector<std::shared_ptr<Module>>& modules = {});

  void append(std::shared_ptr<Module> module);
  /// Appends a new `M`, and returns it.
  template <class M, class... Args>
  std::shared_ptr<M> add(Args&&... args) {
    auto module = std::make_shared<M>(std::forward<Args>(args)...);
    append(module);
    return module;
  }
  std::size_t size() const;
  Module& operator[](std::size_t index) const;

 protected:
  Tensor forward(const Tensor& input) override;
};

/// Applies `linear` with a weight [out_features, in_features] and a bias of its own.
class TUTTI_API Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, bool with_bias = true);

  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& input) override;
};

/// Looks up integer indices in its weight [rows, features].
class TUTTI_API Embedding : public Module {
 public:
  Embedding(std::int64_t rows, std::int64_t features);

  Tensor& weight;

 protected:
  Tensor forward(const Tensor& input) override;
};

/// Normalises the last dimension.
class TUTTI_API LayerNorm : public Module {
 public:
  explicit LayerNorm(std::int64_t features, float eps = 1e-5F);

  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  float eps_;
};

/// Divides the last dimension by its root mean square.
class TUTTI_API RMSNorm : public Module {
 public:
  explicit RMSNorm(std::int64_t features, float eps = 1e-6F);

  Tensor& weight;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  float eps_;
};

/// Options of `BatchNorm1d` and `BatchNorm2d`.
struct BatchNormOptions {
  float eps = 1e-5F;
  /// The share that each batch gets in the running statistics.
  float momentum = 0.1F;
  /// Train on the statistics of this group's batches together. They may differ in size.
  std::optional<Communicator> sync = {};
};

namespace detail {

/// What `BatchNorm1d` and `BatchNorm2d` share.
class TUTTI_API BatchNorm : public Module {
 public:
  const BatchNormOptions& options() const { return *options_; }

  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;

 protected:
  BatchNorm(const char* name, std::int64_t features, BatchNormOptions options);
  Tensor run_batch_norm(const Tensor& input);

 private:
  std::unique_ptr<BatchNormOptions> options_;
};

}  // namespace detail

/// Normalises each feature of [batch, features] or [batch, features, length]. Its members are the
/// tensors `weight`, `bias`, `running_mean`, `running_var` and `num_batches_tracked`, and
/// `options()`.
class TUTTI_API BatchNorm1d : public detail::BatchNorm {
 public:
  explicit BatchNorm1d(std::int64_t features, BatchNormOptions options = {});

 protected:
  Tensor forward(const Tensor& input) override;
};

/// Applies `dropout` in training mode, and does nothing in evaluation mode.
class TUTTI_API Dropout : public Module {
 public:
  explicit Dropout(float probability = 0.5F);

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  float probability_;
};

/// Applies `softmax`.
class TUTTI_API Softmax : public Module {
 public:
  explicit Softmax(int dim = -1) : dim_(dim) {}

 protected:
  Tensor forward(const Tensor& input) override { return softmax(input, dim_); }

 private:
  int dim_;
};

/// Applies `relu`.
class TUTTI_API ReLU : public Module {
 protected:
  Tensor forward(const Tensor& input) override { return relu(input); }
};

/// Applies `gelu`.
class TUTTI_API GELU : public Module {
 protected:
  Tensor forward(const Tensor& input) override { return gelu(input); }
};

/// Applies `silu`.
class TUTTI_API SiLU : public Module {
 protected:
  Tensor forward(const Tensor& input) override { return silu(input); }
};

/// Applies `tanh`.
class TUTTI_API Tanh : public Module {
 protected:
  Tensor forward(const Tensor& input) override { return tanh(input); }
};

/// Applies `sigmoid`.
class TUTTI_API Sigmoid : public Module {
 protected:
  Tensor forward(const Tensor& input) override { return sigmoid(input); }
};

}  // namespace tutti::nn
