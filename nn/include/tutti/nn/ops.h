// Operations on float32 tensors of one device. Shapes broadcast as in NumPy.
#pragma once

#include <vector>

#include <tutti/nn/tensor.h>

namespace tutti::nn {

TUTTI_API Tensor operator+(const Tensor& a, const Tensor& b);
TUTTI_API Tensor operator-(const Tensor& a, const Tensor& b);
TUTTI_API Tensor operator*(const Tensor& a, const Tensor& b);
TUTTI_API Tensor operator/(const Tensor& a, const Tensor& b);
TUTTI_API Tensor operator+(const Tensor& a, float b);
TUTTI_API Tensor operator*(const Tensor& a, float b);
TUTTI_API Tensor operator/(const Tensor& a, float b);
TUTTI_API Tensor operator/(float a, const Tensor& b);
inline Tensor operator-(const Tensor& a) { return a * -1.0F; }
inline Tensor operator-(const Tensor& a, float b) { return a + -b; }
inline Tensor operator+(float a, const Tensor& b) { return b + a; }
inline Tensor operator-(float a, const Tensor& b) { return -b + a; }
inline Tensor operator*(float a, const Tensor& b) { return b * a; }

TUTTI_API Tensor abs(const Tensor& x);
TUTTI_API Tensor exp(const Tensor& x);
TUTTI_API Tensor log(const Tensor& x);
TUTTI_API Tensor pow(const Tensor& x, float exponent);
TUTTI_API Tensor sqrt(const Tensor& x);

TUTTI_API Tensor relu(const Tensor& x);
/// The exact form, with erf.
TUTTI_API Tensor gelu(const Tensor& x);
TUTTI_API Tensor tanh(const Tensor& x);
TUTTI_API Tensor sigmoid(const Tensor& x);
TUTTI_API Tensor softmax(const Tensor& x, int dim = -1);
TUTTI_API Tensor log_softmax(const Tensor& x, int dim = -1);
/// Zeroes each element with `probability` and scales up the rest. Draws `rank_random()` once.
TUTTI_API Tensor dropout(const Tensor& x, float probability);

// Over all elements, or along one dimension. Ties share the gradient of `max` and `min`.
TUTTI_API Tensor sum(const Tensor& x);
TUTTI_API Tensor sum(const Tensor& x, int dim, bool keep_dim = false);
TUTTI_API Tensor mean(const Tensor& x);
TUTTI_API Tensor mean(const Tensor& x, int dim, bool keep_dim = false);
TUTTI_API Tensor max(const Tensor& x);
TUTTI_API Tensor max(const Tensor& x, int dim, bool keep_dim = false);
TUTTI_API Tensor min(const Tensor& x);
TUTTI_API Tensor min(const Tensor& x, int dim, bool keep_dim = false);
/// The first position of the largest element, as int64.
TUTTI_API Tensor argmax(const Tensor& x, int dim = -1);

/// [..., m, k] times [..., k, n]. A vector counts as a row on the left, a column on the right.
TUTTI_API Tensor matmul(const Tensor& a, const Tensor& b);
/// `x` [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if there is one.
TUTTI_API Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// Joins tensors of any one type along `dim`.
TUTTI_API Tensor cat(const std::vector<Tensor>& tensors, int dim = 0);
/// The rows of `table` at integer `indices` of any shape. An index out of range is an error on the
/// CPU; on a GPU, which is not waited for, it gives NaN.
TUTTI_API Tensor embedding(const Tensor& indices, const Tensor& table);

enum class Reduction { Mean, Sum, None };

/// Of `logits` [..., classes], classes last, and integer `targets` [...]. A target out of range is
/// treated as in `embedding`.
TUTTI_API Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                               Reduction reduction = Reduction::Mean);
/// The shapes must be equal.
TUTTI_API Tensor mse_loss(const Tensor& input, const Tensor& target,
                          Reduction reduction = Reduction::Mean);

}  // namespace tutti::nn
