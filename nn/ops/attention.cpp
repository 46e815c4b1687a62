// Attention, on the matrix product. It takes a block of queries at a time, against all the keys
// that they see, and the backward pass computes each block's weights anew. So only a block's scores
// ever exist, and on the CPU they stay in the cache.
#include <algorithm>
#include <cmath>

#include <tutti/nn/ops.h>
#include <tutti/random.h>

#include "nn/autograd/graph.h"
#include "nn/kernels/cpu/pool.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// Some queries of some heads, of one sample.
struct QueryBlock {
  std::int64_t sample;
  std::int64_t head;
  std::int64_t heads;
  std::int64_t query;
  std::int64_t queries;
  /// How many keys they see, from the first.
  std::int64_t keys;
};

/// A tensor [samples, heads, rows, columns] whose rows are contiguous, as any thread may use it.
class Heads {
 public:
  explicit Heads(const Tensor& tensor) : data_(data_or_null(tensor)) {
    if (!tensor.defined()) return;
    const Shape& strides = state_of(tensor).strides;
    columns_ = tensor.size(3);
    sample_stride_ = strides[0];
    head_stride_ = strides[1];
    row_stride_ = std::max(strides[2], columns_);
  }
  /// A block's scores, at `data`.
  Heads(float* data, const QueryBlock& block)
      : data_(data),
        columns_(block.keys),
        head_stride_(block.queries * block.keys),
        row_stride_(block.keys) {}

  static bool can_describe(const Tensor& tensor) {
    const Shape& strides = state_of(tensor).strides;
    return (strides[3] == 1 || tensor.size(3) == 1) &&
           (strides[2] >= tensor.size(3) || tensor.size(2) == 1);
  }

  explicit operator bool() const { return data_ != nullptr; }
  float* data() const { return data_; }
  std::int64_t columns() const { return columns_; }

  /// The block's heads, from `row` on.
  Heads from(const QueryBlock& block, std::int64_t row) const {
    Heads part = *this;
    part.data_ += block.sample * sample_stride_ + block.head * head_stride_ + row * row_stride_;
    return part;
  }
  Matrices plain() const { return {data_, row_stride_, false, head_stride_}; }
  Matrices transposed() const { return {data_, row_stride_, true, head_stride_}; }

  /// The product that gives `rows` rows of each of the block's heads here.
  Gemm product(const QueryBlock& block, std::int64_t rows, Matrices a, Matrices b,
               std::int64_t depth, bool accumulates = false) const {
    return {data_, a,           b,           nullptr,      rows,       columns_,
            depth, block.heads, row_stride_, head_stride_, accumulates};
  }

 private:
  float* data_ = nullptr;
  std::int64_t columns_ = 0;
  std::int64_t sample_stride_ = 0;
  std::int64_t head_stride_ = 0;
  std::int64_t row_stride_ = 0;
};

/// Of the shape [samples, heads, rows, columns], but with each row's heads side by side in memory:
/// the next operation usually joins them.
Tensor empty_heads(const Shape& shape, Device device) {
  return empty({shape[0], shape[2], shape[1], shape[3]}, DType::Float32, device).transpose(1, 2);
}

Tensor zero_heads(const Shape& shape, Device device) {
  return zeros({shape[0], shape[2], shape[1], shape[3]}, DType::Float32, device).transpose(1, 2);
}

/// One call, on tensors of four dimensions.
class Attention {
 public:
  Attention(Tensor query, Tensor key, Tensor value, AttentionOptions options)
      : query_(std::move(query)),
        key_(std::move(key)),
        value_(std::move(value)),
        options_(std::move(options)),
        dropout_key_(options_.dropout > 0 ? rank_random() : 0) {}

  Tensor forward() const {
    const Shape shape = {query_.size(0), query_.size(1), query_.size(2), value_.size(3)};
    if (is_empty()) return zero_heads(shape, query_.device());
    Tensor result = empty_heads(shape, query_.device());
    const Heads out(result);
    const Heads values(value_);
    for_each_block(
        nullptr, [&](Kernels& device, const QueryBlock& block, const Heads& weights, const Heads&) {
          device.run(out.from(block, block.query)
                         .product(block, block.queries, weights.plain(),
                                  values.from(block, 0).plain(), block.keys));
        });
    return result;
  }

  /// Gives the gradients of the query, the key and the value, where they are wanted.
  std::vector<Tensor> backward(const Tensor& given, bool of_query, bool of_key,
                               bool of_value) const {
    const Device place = query_.device();
    std::vector result = {
        of_query ? (is_empty() ? zero_heads : empty_heads)(query_.shape(), place) : Tensor(),
        of_key ? zero_heads(key_.shape(), place) : Tensor(),
        of_value ? zero_heads(value_.shape(), place) : Tensor()};
    if (is_empty()) return result;
    const Tensor gradient = Heads::can_describe(given) ? given : dense(given);
    const Heads by_out(gradient);
    const Heads by_query(result[0]);
    const Heads by_key(result[1]);
    const Heads by_value(result[2]);
    const Heads queries(query_);
    const Heads keys(key_);
    for_each_block(&by_out, [&](Kernels& device, const QueryBlock& block, const Heads& weights,
                                const Heads& by_scores) {
      if (by_query) {
        device.run(by_query.from(block, block.query)
                       .product(block, block.queries, by_scores.plain(),
                                keys.from(block, 0).plain(), block.keys));
      }
      if (by_key) {
        device.run(by_key.from(block, 0).product(block, block.keys, by_scores.transposed(),
                                                 queries.from(block, block.query).plain(),
                                                 block.queries, true));
      }
      if (by_value) {
        device.run(by_value.from(block, 0).product(block, block.keys, weights.transposed(),
                                                   by_out.from(block, block.query).plain(),
                                                   block.queries, true));
      }
    });
    return result;
  }

 private:
  using Visit = std::function<void(Kernels&, const QueryBlock&, const Heads& weights,
                                   const Heads& by_scores)>;

  bool is_empty() const { return query_.numel() == 0 || value_.numel() == 0; }

  /// Gives `visit` each block's weights and, if there is a gradient `by_out`, that of its scores.
  /// A head's blocks come in order, on one thread.
  void for_each_block(const Heads* by_out, const Visit& visit) const {
    const Device place = query_.device();
    const std::int64_t heads = query_.size(1);
    const std::int64_t queries = query_.size(2);
    const std::int64_t keys = key_.size(2);
    // A GPU wants few and large calls.
    const std::int64_t heads_at_once = place.is_cpu() ? 1 : heads;
    const std::int64_t queries_at_once = std::min<std::int64_t>(queries, !place.is_cpu() ? 1024
                                                                         : keys > 256    ? 64
                                                                                         : 32);
    const std::int64_t most_scores = heads_at_once * queries_at_once * keys;
    const Heads all_queries(query_);
    const Heads all_keys(key_);
    const Heads all_values(value_);
    const void* const mask = data_or_null<void>(options_.mask);

    const auto run = [&](std::int64_t begin, std::int64_t end) {
      Kernels& device = kernels(place);
      const Tensor scratch = empty({by_out != nullptr ? 2 : 1, most_scores}, DType::Float32, place);
      for (std::int64_t head = begin * heads_at_once; head < end * heads_at_once;
           head += heads_at_once) {
        for (std::int64_t query = 0; query < queries; query += queries_at_once) {
          const std::int64_t count = std::min(queries_at_once, queries - query);
          const QueryBlock block{
              head / heads, head % heads, heads_at_once,
              query,        count,        options_.causal ? std::min(keys, query + count) : keys};
          const Heads scores(data_of(scratch), block);
          const Heads by_scores(by_out != nullptr ? data_of(scratch) + most_scores : nullptr,
                                block);
          device.run(scores.product(block, count, all_queries.from(block, query).plain(),
                                    all_keys.from(block, 0).transposed(), all_keys.columns()));
          if (by_out != nullptr) {
            device.run(by_scores.product(block, count, by_out->from(block, query).plain(),
                                         all_values.from(block, 0).transposed(),
                                         all_values.columns()));
          }
          device.run(weigh(block, scores, by_scores, mask));
          visit(device, block, scores, by_scores);
        }
      }
    };
    const std::int64_t items = query_.size(0) * heads / heads_at_once;
    if (!place.is_cpu()) return run(0, items);
    constexpr std::int64_t kScoresForAThread = 1 << 14;
    parallel_for(items, kScoresForAThread / (queries * keys) + 1, run);
  }

  AttentionWeights weigh(const QueryBlock& block, const Heads& scores, const Heads& by_scores,
                         const void* mask) const {
    const auto places = [&](const Shape& strides) {
      return AttentionWeights::Places{
          block.sample * strides[0] + block.head * strides[1] + block.query * strides[2],
          strides[1], strides[2], strides[3]};
    };
    AttentionWeights kernel{.count = block.heads * block.queries,
                            .scores = scores.data(),
                            .gradients = by_scores.data(),
                            .queries = block.queries,
                            .length = block.keys,
                            .scale = *options_.scale,
                            .first_reach = options_.causal ? block.query + 1 : block.keys,
                            .dropout = options_.dropout,
                            .dropout_key = dropout_key_,
                            .in_dropout = places(score_strides_)};
    if (mask == nullptr) return kernel;
    kernel.in_mask = places(state_of(options_.mask).strides);
    if (options_.mask.dtype() == DType::Bool) {
      kernel.seen = static_cast<const std::uint8_t*>(mask);
    } else {
      kernel.offsets = static_cast<const float*>(mask);
    }
    return kernel;
  }

  Tensor query_;
  Tensor key_;
  Tensor value_;
  /// With a scale, and any mask expanded.
  AttentionOptions options_;
  std::uint64_t dropout_key_;
  Shape score_strides_ =
      row_major_strides({query_.size(0), query_.size(1), query_.size(2), key_.size(2)});
};

void check_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                     const AttentionOptions& options) {
  check_floats(query, key);
  check_floats(query, value);
  const auto begins_alike = [](const Tensor& a, const Tensor& b, int dims_left) {
    return a.dim() == b.dim() &&
           std::equal(a.shape().begin(), a.shape().end() - dims_left, b.shape().begin());
  };
  if (query.dim() < 2 || !begins_alike(query, key, 2) || !begins_alike(key, value, 1) ||
      query.size(-1) != key.size(-1) || key.size(-1) == 0) {
    refuse(
        "attention takes a query [..., queries, features], a key [..., keys, features] and a "
        "value [..., keys, outputs], not {}, {} and {}",
        shape_text(query.shape()), shape_text(key.shape()), shape_text(value.shape()));
  }
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    refuse("attention takes a dropout from 0 to 1, not {}", options.dropout);
  }
  if (!options.mask.defined()) return;
  check_same_device(query, options.mask);
  if (options.mask.dtype() != DType::Bool && options.mask.dtype() != DType::Float32) {
    refuse("attention takes a mask of bool or float32, not {}. Convert it with to(DType::Bool).",
           to_string(options.mask));
  }
  if (options.mask.requires_grad() && is_grad_enabled()) {
    refuse("attention passes no gradient to its mask. Use detach(), or softmax and matmul.");
  }
}

/// [..., rows, columns] as [samples, heads, rows, columns].
Tensor with_four_dims(const Tensor& x) {
  Shape shape = x.shape();
  if (shape.size() <= 4) {
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    return shape == x.shape() ? x : x.expand(shape);
  }
  return x.reshape(
      {count_elements({shape.begin(), shape.end() - 3}), x.size(-3), x.size(-2), x.size(-1)});
}

/// `mask`, expanded to `scores` and then as four dimensions. Only its leading ones may be copied.
Tensor as_mask(const Tensor& mask, const Shape& scores) {
  const Tensor expanded = mask.detach().expand(scores);
  if (scores.size() <= 4) return with_four_dims(expanded);
  Tensor distinct = expanded;
  for (int dim = expanded.dim() - 3; dim < expanded.dim(); ++dim) {
    if (state_of(expanded).strides[dim] == 0 && scores[dim] > 0)
      distinct = distinct.slice(dim, 0, 1);
  }
  distinct = with_four_dims(distinct);
  return distinct.expand(
      {distinct.size(0), expanded.size(-3), expanded.size(-2), expanded.size(-1)});
}

Tensor as_heads(const Tensor& x) {
  const Tensor four = with_four_dims(x);
  return Heads::can_describe(four) ? four : four.contiguous();
}

}  // namespace

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  check_attention(query, key, value, options);
  AttentionOptions settled = options;
  settled.scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(query.size(-1))));
  Shape shape = query.shape();
  shape.back() = key.size(-2);
  if (options.mask.defined()) settled.mask = as_mask(options.mask, shape);

  const Tensor q = as_heads(query);
  const Tensor k = as_heads(key);
  const Tensor v = as_heads(value);
  const Attention call(q, k, v, settled);
  const auto backward = [call, to_q = Edge(q), to_k = Edge(k),
                         to_v = Edge(v)](const Tensor& gradient) {
    std::vector<Tensor> gradients = call.backward(gradient, bool(to_q), bool(to_k), bool(to_v));
    gradients.emplace_back();
    return gradients;
  };
  const Tensor out =
      record(call.forward(), {q, k, v, settled.mask}, backward, {q, k, v, options.mask});
  shape.back() = value.size(-1);
  return query.dim() == 4 ? out : out.reshape(shape);
}

}  // namespace tutti::nn
