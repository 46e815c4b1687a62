// Operations on float32 tensors of one device. Shapes broadcast as in NumPy.
#pragma once

#include <cstdint>
#include <optional>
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
TUTTI_API Tensor erf(const Tensor& x);
TUTTI_API Tensor sin(const Tensor& x);
TUTTI_API Tensor cos(const Tensor& x);
/// Either bound may be infinite.
TUTTI_API Tensor clamp(const Tensor& x, float low, float high);

// Comparisons take tensors of any type, and give bool.
TUTTI_API Tensor eq(const Tensor& a, const Tensor& b);
TUTTI_API Tensor ne(const Tensor& a, const Tensor& b);
TUTTI_API Tensor lt(const Tensor& a, const Tensor& b);
TUTTI_API Tensor le(const Tensor& a, const Tensor& b);
TUTTI_API Tensor gt(const Tensor& a, const Tensor& b);
TUTTI_API Tensor ge(const Tensor& a, const Tensor& b);
TUTTI_API Tensor eq(const Tensor& a, double b);
TUTTI_API Tensor ne(const Tensor& a, double b);
TUTTI_API Tensor lt(const Tensor& a, double b);
TUTTI_API Tensor le(const Tensor& a, double b);
TUTTI_API Tensor gt(const Tensor& a, double b);
TUTTI_API Tensor ge(const Tensor& a, double b);

// `a` where the bool `condition` holds, and `b` elsewhere. Both have one type, which may be any.
TUTTI_API Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);
TUTTI_API Tensor where(const Tensor& condition, const Tensor& a, double b);
TUTTI_API Tensor where(const Tensor& condition, double a, const Tensor& b);

TUTTI_API Tensor relu(const Tensor& x);
/// The exact form, with erf.
TUTTI_API Tensor gelu(const Tensor& x);
/// The approximation with tanh, as in GPT-2.
TUTTI_API Tensor gelu_tanh(const Tensor& x);
/// x * sigmoid(x).
TUTTI_API Tensor silu(const Tensor& x);
TUTTI_API Tensor tanh(const Tensor& x);
TUTTI_API Tensor sigmoid(const Tensor& x);
TUTTI_API Tensor softmax(const Tensor& x, int dim = -1);
TUTTI_API Tensor log_softmax(const Tensor& x, int dim = -1);
/// Zeroes each element with `probability` and scales up the rest. Draws `rank_random()` once.
TUTTI_API Tensor dropout(const Tensor& x, float probability);

// These normalise the last dimension. `weight` and `bias` have its length, or are no tensor.
TUTTI_API Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            float eps = 1e-5F);
TUTTI_API Tensor rms_norm(const Tensor& x, const Tensor& weight, float eps = 1e-6F);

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

/// How far a GPU may round the operands of a matrix product, so as to use its tensor cores.
enum class Precision { Float32, TF32, BFloat16 };
/// For all later products of this process, also those in attention, convolution and `backward`.
/// Tensors and sums stay in float32. The CPU rounds nothing, and warns of that once.
TUTTI_API void set_matmul_precision(Precision precision);
TUTTI_API Precision matmul_precision();

/// [..., m, k] times [..., k, n]. A vector counts as a row on the left, a column on the right.
TUTTI_API Tensor matmul(const Tensor& a, const Tensor& b);
/// `x` [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if there is one.
TUTTI_API Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// Joins tensors of any one type along `dim`.
TUTTI_API Tensor cat(const std::vector<Tensor>& tensors, int dim = 0);
/// The rows of `table` at integer `indices` of any shape. An index out of range is an error on the
/// CPU; on a GPU, which is not waited for, it gives NaN.
TUTTI_API Tensor embedding(const Tensor& indices, const Tensor& table);
/// Picks along `dim`, as in PyTorch: for `dim` 1, out[i][j] = x[i][indices[i][j]]. An index out of
/// range is treated as in `embedding`.
TUTTI_API Tensor gather(const Tensor& x, int dim, const Tensor& indices);

/// Options of `attention`.
struct AttentionOptions {
  /// Query i sees only the keys up to i.
  bool causal = false;
  /// Broadcasts to [..., queries, keys]: bool, true where a query sees a key, or float32, which is
  /// added to the scores. It takes no gradient. A query that sees no key gives zeros.
  Tensor mask = {};
  /// The share of the weights that is dropped. Above 0, it draws `rank_random()` once.
  float dropout = 0;
  /// Multiplies the scores. By default it is 1 / sqrt(features).
  std::optional<float> scale = {};
};

/// Scaled dot-product attention, of `query` [..., queries, features] on `key` [..., keys, features]
/// and `value` [..., keys, outputs]. The leading dimensions, usually batch and heads, are equal.
/// The weights are not kept, so memory is linear in the length. The result may be strided.
TUTTI_API Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                           const AttentionOptions& options = {});

/// Whether a loss is the mean over its elements, their sum, or one value for each.
enum class Reduction { Mean, Sum, None };

/// Of `logits` [..., classes], classes last, and integer `targets` [...]. A target out of range is
/// treated as in `embedding`.
TUTTI_API Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                               Reduction reduction = Reduction::Mean);
/// The same, but a target that equals `ignore_index` has no loss, and no part in the mean.
TUTTI_API Tensor cross_entropy_ignoring(const Tensor& logits, const Tensor& targets,
                                        std::int64_t ignore_index,
                                        Reduction reduction = Reduction::Mean);
/// `cross_entropy` of `linear(x, weight)`, for many classes: the logits turn into their gradient in
/// place, which halves the memory.
TUTTI_API Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                                      Reduction reduction = Reduction::Mean,
                                      std::optional<std::int64_t> ignore_index = {});
/// The shapes must be equal.
TUTTI_API Tensor mse_loss(const Tensor& input, const Tensor& target,
                          Reduction reduction = Reduction::Mean);

}  // namespace tutti::nn
