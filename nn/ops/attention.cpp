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

/// Some queries of some heads, of some samples.
struct QueryBlock {
  std::int64_t sample;
  std::int64_t samples;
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
        sample_stride_(block.heads * block.queries * block.keys),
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
  Heads transposed() const {
    Heads flipped = *this;
    flipped.is_transposed_ = true;
    return flipped;
  }

  /// The product that gives `rows` rows of each of the block's heads here.
  AttentionBlock::Product product(const QueryBlock& block, std::int64_t rows, const Heads& a,
                                  const Heads& b, std::int64_t depth,
                                  bool accumulates = false) const {
    return {{data_, a.matrices(), b.matrices(), nullptr, rows, columns_, depth, block.heads,
             row_stride_, head_stride_, accumulates},
            {sample_stride_, a.sample_stride_, b.sample_stride_}};
  }

 private:
  Matrices matrices() const { return {data_, row_stride_, is_transposed_, head_stride_}; }

  float* data_ = nullptr;
  std::int64_t columns_ = 0;
  std::int64_t sample_stride_ = 0;
  std::int64_t head_stride_ = 0;
  std::int64_t row_stride_ = 0;
  bool is_transposed_ = false;
};

/// Of the shape [samples, heads, rows, columns], but with each row's heads side by side in memory:
/// the next operation usually joins them.
Tensor empty_heads(const Shape& shape, Device device) {
  return empty({shape[0], shape[2], shape[1], shape[3]}, DType::Float32, device).transpose(1, 2);
}

Tensor zero_heads(const Shape& shape, Device device) {
  return zeros({shape[0], shape[2], shape[1], shape[3]}, DType::Float32, device).transpose(1, 2);
}

/// Where the backward pass puts the gradient of the query, the key or the value.
struct HeadsGradient {
  /// Undefined if the gradient is not wanted.
  Tensor sums = {};
  /// Whether products must add to it.
  bool accumulates = false;
  /// Whether autograd holds it already.
  bool is_delivered = false;

  Tensor result() const { return is_delivered ? Tensor() : sums; }
};

/// `is_written_once` if the products write each element, and only once.
HeadsGradient heads_gradient(const Edge& edge, bool is_written_once) {
  if (!edge) return {};
  const Tensor& input = edge.input();
  // The three are usually slices of one projection. The CPU is faster with compact heads.
  if (!input.device().is_cpu()) {
    const Tensor part = accumulator_in_whole(input);
    if (part.defined() && Heads::can_describe(part)) return {part, true, true};
  }
  if (is_written_once) return {empty_heads(input.shape(), input.device())};
  return {zero_heads(input.shape(), input.device()), true};
}

Shape scores_shape(const Tensor& query, const Tensor& key) {
  Shape shape = query.shape();
  shape.back() = key.size(-2);
  return shape;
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
    for_each_block(nullptr, [&](AttentionBlock& work, const QueryBlock& block, const Heads& weights,
                                const Heads&) {
      work.add(out.from(block, block.query)
                   .product(block, block.queries, weights, values.from(block, 0), block.keys));
    });
    return result;
  }

  /// Gives the gradients of the query, the key and the value, as a node's backward does.
  std::vector<Tensor> backward(const Tensor& given, const Edge& to_query, const Edge& to_key,
                               const Edge& to_value) const {
    const bool has_one_block = !is_empty() && !query_.device().is_cpu() &&
                               queries_at_once() == query_.size(2) &&
                               keys_before(query_.size(2)) == key_.size(2);
    const HeadsGradient of_query = heads_gradient(to_query, !is_empty());
    const HeadsGradient of_key = heads_gradient(to_key, has_one_block);
    const HeadsGradient of_value = heads_gradient(to_value, has_one_block);
    std::vector result = {of_query.result(), of_key.result(), of_value.result()};
    if (is_empty()) return result;
    const Tensor gradient = Heads::can_describe(given) ? given : dense(given);
    const Heads by_out(gradient);
    const Heads by_query(of_query.sums);
    const Heads by_key(of_key.sums);
    const Heads by_value(of_value.sums);
    const Heads queries(query_);
    const Heads keys(key_);
    for_each_block(&by_out, [&](AttentionBlock& work, const QueryBlock& block, const Heads& weights,
                                const Heads& by_scores) {
      if (by_query) {
        work.add(by_query.from(block, block.query)
                     .product(block, block.queries, by_scores, keys.from(block, 0), block.keys,
                              of_query.accumulates));
      }
      if (by_key) {
        work.add(by_key.from(block, 0).product(block, block.keys, by_scores.transposed(),
                                               queries.from(block, block.query), block.queries,
                                               of_key.accumulates));
      }
      if (by_value) {
        work.add(by_value.from(block, 0).product(block, block.keys, weights.transposed(),
                                                 by_out.from(block, block.query), block.queries,
                                                 of_value.accumulates));
      }
    });
    return result;
  }

 private:
  using Visit = std::function<void(AttentionBlock&, const QueryBlock&, const Heads& weights,
                                   const Heads& by_scores)>;

  bool is_empty() const { return query_.numel() == 0 || value_.numel() == 0; }

  std::int64_t queries_at_once() const {
    const std::int64_t on_cpu = key_.size(2) > 256 ? 64 : 32;
    return std::min(query_.size(2), query_.device().is_cpu() ? on_cpu : 1024);
  }

  /// How many keys the queries before `query` see.
  std::int64_t keys_before(std::int64_t query) const {
    return options_.causal ? std::min(key_.size(2), query) : key_.size(2);
  }

  /// Gives `visit` each block's weights and, if there is a gradient `by_out`, that of its scores.
  /// It adds the products that use them. A head's blocks come in order, on one thread.
  void for_each_block(const Heads* by_out, const Visit& visit) const {
    const Device place = query_.device();
    const std::int64_t samples = query_.size(0);
    const std::int64_t heads = query_.size(1);
    const std::int64_t queries = query_.size(2);
    const std::int64_t keys = key_.size(2);
    // A GPU wants few and large calls.
    constexpr std::int64_t kScoresForAGpu = 1 << 27;
    const std::int64_t step = queries_at_once();
    const std::int64_t heads_at_once = place.is_cpu() ? 1 : heads;
    const std::int64_t samples_at_once =
        place.is_cpu()
            ? 1
            : std::clamp<std::int64_t>(kScoresForAGpu / (heads * step * keys), 1, samples);
    const std::int64_t most_scores = samples_at_once * heads_at_once * step * keys;
    const Heads all_queries(query_);
    const Heads all_keys(key_);
    const Heads all_values(value_);
    const void* const mask = data_or_null<void>(options_.mask);

    // Over the heads of all samples.
    const auto run = [&](std::int64_t begin, std::int64_t end) {
      Kernels& device = kernels(place);
      const Tensor scratch = empty({by_out != nullptr ? 2 : 1, most_scores}, DType::Float32, place);
      for (std::int64_t head = begin; head < end; head += samples_at_once * heads_at_once) {
        for (std::int64_t query = 0; query < queries; query += step) {
          const std::int64_t count = std::min(step, queries - query);
          const QueryBlock block{.sample = head / heads,
                                 .samples = std::min(samples_at_once, samples - head / heads),
                                 .head = head % heads,
                                 .heads = heads_at_once,
                                 .query = query,
                                 .queries = count,
                                 .keys = keys_before(query + count)};
          const Heads scores(data_of(scratch), block);
          const Heads by_scores(by_out != nullptr ? data_of(scratch) + most_scores : nullptr,
                                block);
          AttentionBlock work{block.samples, weigh(block, scores, by_scores, mask)};
          work.add(scores.product(block, count, all_queries.from(block, query),
                                  all_keys.from(block, 0).transposed(), all_keys.columns()));
          if (by_out != nullptr) {
            work.add(by_scores.product(block, count, by_out->from(block, query),
                                       all_values.from(block, 0).transposed(),
                                       all_values.columns()));
          }
          work.before_weights = work.count;
          visit(work, block, scores, by_scores);
          device.run(work);
        }
      }
    };
    if (!place.is_cpu()) return run(0, samples * heads);
    constexpr std::int64_t kScoresForAThread = 1 << 14;
    parallel_for(samples * heads, kScoresForAThread / (queries * keys) + 1, run);
  }

  AttentionWeights weigh(const QueryBlock& block, const Heads& scores, const Heads& by_scores,
                         const void* mask) const {
    const auto places = [&](const Shape& strides) {
      return AttentionWeights::Places{
          block.sample * strides[0] + block.head * strides[1] + block.query * strides[2],
          strides[1], strides[2], strides[3], strides[0]};
    };
    AttentionWeights kernel{.count = block.samples * block.heads * block.queries,
                            .scores = scores.data(),
                            .gradients = by_scores.data(),
                            .heads = block.heads,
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
  Shape score_strides_ = row_major_strides(scores_shape(query_, key_));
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
  check_probability("attention's dropout", options.dropout);
  if (!options.mask.defined()) return;
  check_same_device(query, options.mask);
  if (options.mask.dtype() != DType::Bool && options.mask.dtype() != DType::Float32) {
    refuse("attention takes a mask of bool or float32, not {}. Convert it with to(DType::Bool).",
           to_string(options.mask));
  }
  if (const Shape scores = scores_shape(query, key); !broadcasts_to(options.mask.shape(), scores)) {
    refuse("attention takes a mask that broadcasts to [..., queries, keys], here {}, not {}",
           shape_text(scores), shape_text(options.mask.shape()));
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
  if (options.mask.defined()) settled.mask = as_mask(options.mask, scores_shape(query, key));

  const Tensor q = as_heads(query);
  const Tensor k = as_heads(key);
  const Tensor v = as_heads(value);
  const Attention call(q, k, v, settled);
  const auto backward = [call, to_q = Edge(q), to_k = Edge(k),
                         to_v = Edge(v)](const Tensor& gradient) {
    std::vector<Tensor> gradients = call.backward(gradient, to_q, to_k, to_v);
    gradients.emplace_back();
    return gradients;
  };
  const Tensor out =
      record(call.forward(), {q, k, v, settled.mask}, backward, {q, k, v, options.mask});
  Shape shape = query.shape();
  shape.back() = value.size(-1);
  return query.dim() == 4 ? out : out.reshape(shape);
}

}  // namespace tutti::nn
