// The arithmetic of reductions, with vector code chosen at run time.
#pragma once

#include <cstddef>
#include <span>

#include <tutti/view.h>

namespace tutti::detail {

struct Reduction {
  DType dtype = DType::Float32;
  Op op = Op::Sum;
  /// What `Op::Mean` divides the sum by.
  int divisor = 1;
};

/// Combines `count` elements of all `inputs` and writes the result to all `outputs`, each of which
/// may be one of the inputs. The order is a pairwise tree, split at the largest power of two below
/// the number of inputs: ((0+1)+(2+3))+4. 16-bit floats are combined as float32 and rounded once.
void reduce(const Reduction& reduction, std::span<const std::byte* const> inputs,
            std::span<std::byte* const> outputs, std::size_t count);

inline bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

/// The result for a whole subtree of the summation tree, which stands for its `leaves` inputs.
struct Partial {
  const std::byte* data = nullptr;
  std::size_t leaves = 1;
  /// Whether it holds 16-bit floats as float32.
  bool is_wide = false;
};

/// Like `reduce`, for one subtree: `Op::Mean` does not divide yet, and 16-bit floats stay float32.
/// `output` must be none of the inputs.
void reduce_subtree(const Reduction& reduction, std::span<const std::byte* const> inputs,
                    std::byte* output, std::size_t count);
void reduce_subtree(const Reduction& reduction, std::span<const Partial> partials,
                    std::byte* output, std::size_t count);

/// Combines the subtrees of a whole tree, in order. The bits are those of `reduce` on all leaves.
void finish_tree(const Reduction& reduction, std::span<const Partial> partials, std::byte* output,
                 std::size_t count);

/// Divides floats in place, as `Op::Mean` does after its sum.
void divide(View data, int divisor);

}  // namespace tutti::detail
