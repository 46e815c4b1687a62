// The matrix product for x86-64, written once over the width of a vector.
//
// A batch is short and the weights are large, so a general library spends much of its time laying
// the weights out for its kernel, anew in every call. Here the left operand is read where it lies,
// the right one is laid out by the first rows that multiply it, and a short product with transposed
// weights is turned round to make them the left operand.
//
// Files that include this are compiled for wider vectors than every processor has. They must call
// no inline function from elsewhere, whose one copy in the program might then be theirs.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "nn/kernels/cpu/gemm.h"

namespace tutti::nn::detail {

/// `Simd` has `Vector`, `kLanes`, `kMostVectors` and the few operations used below.
template <class Simd>
class GemmKernel {
 public:
  explicit GemmKernel(Scratch scratch)
      : panel_size_(scratch.panel),
        panels_(scratch.data),
        strip_(panels_ + Scratch::kMostPanel),
        turned_(strip_ + kStripSize) {}

  void run(const Gemm& gemm, Tile tile) const {
    const Operand a = Operand::of(gemm.a).from(tile.row, 0);
    const Operand b = Operand::of(gemm.b).from(0, tile.column);
    const float* bias = gemm.bias != nullptr ? gemm.bias + tile.column : nullptr;
    const Index down = gemm.out_row_stride;
    float* out = gemm.out + tile.row * down + tile.column;
    // Turning saves transposing the weights, and costs transposing the result.
    const bool turns = gemm.b.transposed && !gemm.accumulates && tile.rows < tile.columns &&
                       tile.rows <= kMostTurnedRows && tile.rows < gemm.k;
    if (!turns) {
      return multiply({out, down, bias}, a, b, tile.rows, tile.columns, gemm.k, gemm.accumulates);
    }
    for (Index row = 0; row < tile.rows; row += kTurnedWidth) {
      for (Index column = 0; column < tile.columns; column += kTurnedHeight) {
        const Index rows = least(kTurnedWidth, tile.rows - row);
        const Index columns = least(kTurnedHeight, tile.columns - column);
        multiply({turned_, kTurnedWidth, nullptr}, b.from(0, column).flipped(),
                 a.from(row, 0).flipped(), columns, rows, gemm.k, false);
        transpose(out + row * down + column, down, turned_, kTurnedWidth, columns, rows,
                  bias != nullptr ? bias + column : nullptr);
      }
    }
  }

 private:
  using Index = std::int64_t;
  using Vector = typename Simd::Vector;

  static constexpr Index kLanes = Simd::kLanes;
  /// The floats of a cache line.
  static constexpr Index kLine = 16;
  /// The block of the result that stays in registers.
  static constexpr int kRows = 6;
  static constexpr Index kWidth = Simd::kMostVectors * kLanes;
  /// How many rows of a transposed left operand are laid out at once.
  static constexpr Index kStripRows = 48;
  static constexpr Index kMostDepth = 2048;
  /// Up to this depth, writing the result takes longer than computing it.
  static constexpr Index kShallowDepth = 32;
  /// Between the groups of a strip, beyond their floats: room for a store that runs over, and a
  /// shift to other sets of the cache.
  static constexpr Index kGroupGap = 16;
  static constexpr Index kStripSize = kStripRows / kRows * (kRows * kMostDepth + kGroupGap);
  static constexpr Index kMostTurnedRows = 128;
  static constexpr Index kTurnedWidth = 64;
  static constexpr Index kTurnedHeight = 2048;
  static_assert(Scratch::kMostPanel + kStripSize + kTurnedWidth * kTurnedHeight <= Scratch::kSize);

  struct Operand {
    const float* data;
    Index down;
    Index across;

    static Operand of(const Matrices& matrix) {
      const Operand stored{matrix.data, matrix.row_stride, 1};
      return matrix.transposed ? stored.flipped() : stored;
    }
    Operand flipped() const { return {data, across, down}; }
    Operand from(Index row, Index column) const {
      return {data + row * down + column * across, down, across};
    }
  };

  struct Result {
    float* data;
    Index down;
    const float* bias;
  };

  /// One call of the kernel.
  struct Block {
    Result out;
    Operand a;
    /// [depth, kWidth]
    float* panel;
    Index depth;
    Index columns;
    /// Whether `out` holds the sums over earlier depths.
    bool resumes;
  };

  static Index least(Index a, Index b) { return a < b ? a : b; }

  void multiply(Result out, Operand a, Operand b, Index m, Index n, Index k,
                bool accumulates) const {
    // The deeper the panels, the less often the result is read back. But they are filled in runs
    // along whichever way `b` lies in memory, and those must be long too.
    const Index deepest = b.across != 1   ? panel_size_ / kWidth
                          : a.across != 1 ? 512
                                          : panel_size_ / (4 * kWidth);
    const Index most_depth = least(k, least(kMostDepth, deepest));
    // A transposed `a` is laid out anew for each set of panels, which costs more than their
    // outgrowing the L2 cache.
    const Index room = a.across != 1 ? Scratch::kMostPanel : panel_size_;
    const Index most_columns = room / most_depth / kWidth * kWidth;
    for (Index column = 0; column < n; column += most_columns) {
      for (Index at = 0; at < k; at += most_depth) {
        const Index columns = least(most_columns, n - column);
        const Index depth = least(most_depth, k - at);
        const bool adds_bias = out.bias != nullptr && at + depth == k;
        sweep({{out.data + column, out.down, adds_bias ? out.bias + column : nullptr},
               a.from(0, at),
               panels_,
               depth,
               columns,
               at > 0 || accumulates},
              b.from(at, column), m);
      }
    }
  }

  /// Lays `b` out in panels, and multiplies all `m` rows by them.
  void sweep(const Block& all, Operand b, Index m) const {
    // The kernel fills whole panels during its first rows, where arithmetic hides the copying.
    const Index deferred = b.across == 1 && m >= kRows ? all.columns / kWidth * kWidth : 0;
    if (deferred < all.columns) {
      fill_panels(all.panel + deferred * all.depth, b.from(0, deferred), all.depth,
                  all.columns - deferred);
    }
    // Transposed rows need no strip if they span so little memory that the L2 cache keeps them.
    const bool is_in_place = all.a.across == 1 || all.a.across * all.depth <= panel_size_ / 4;
    // A shallow result is written along its rows, which the processor foresees.
    const Index height = is_in_place && all.depth <= kShallowDepth ? kRows : kStripRows;
    for (Index first = 0; first < m; first += height) {
      const Index rows = least(height, m - first);
      const Operand strip = all.a.from(first, 0);
      if (!is_in_place) fill_strip(strip, rows, all.depth);
      for (Index column = 0; column < all.columns; column += kWidth) {
        for (Index row = 0; row < rows; row += kRows) {
          const Result out{all.out.data + (first + row) * all.out.down + column, all.out.down,
                           all.out.bias != nullptr ? all.out.bias + column : nullptr};
          const Operand a =
              is_in_place ? strip.from(row, 0) : Operand{group_at(row, all.depth), 1, kRows};
          const Block block{out,
                            a,
                            all.panel + column * all.depth,
                            all.depth,
                            least(kWidth, all.columns - column),
                            all.resumes};
          if (first + row == 0 && column < deferred) {
            kernel<kRows, Simd::kMostVectors, true>(block, b.data + column, b.down);
          } else {
            dispatch<kRows, Simd::kMostVectors>(block, rows - row);
          }
        }
      }
    }
  }

  /// The strip's group [depth, kRows] that begins with `row`.
  float* group_at(Index row, Index depth) const {
    return strip_ + row / kRows * (kRows * depth + kGroupGap);
  }

  /// Lays transposed rows out in the order in which the kernel reads them.
  void fill_strip(Operand a, Index rows, Index depth) const {
    const Index step = group_at(kRows, depth) - strip_;
    for (Index at = 0; at < depth; ++at) {
      const float* from = a.data + at * a.across;
      prefetch(from + 8 * a.across, rows);
      float* to = strip_ + at * kRows;
      Index row = 0;
      // The two floats too many are overwritten at the next depth.
      for (; row + 8 <= rows; row += kRows, to += step)
        _mm256_storeu_ps(to, _mm256_loadu_ps(from + row));
      for (; row + kRows <= rows; row += kRows, to += step)
        __builtin_memcpy(to, from + row, kRows * sizeof(float));
      for (Index r = 0; row + r < rows; ++r) to[r] = from[row + r];
    }
  }

  static void fill_panels(float* panels, Operand b, Index depth, Index columns) {
    if (b.across == 1) {
      for (Index at = 0; at < depth; ++at) {
        const float* row = b.data + at * b.down;
        prefetch(row + 4 * b.down, columns);
        for (Index column = 0; column < columns; column += kWidth) {
          copy_padded(panels + column * depth + at * kWidth, row + column,
                      least(kWidth, columns - column));
        }
      }
      return;
    }
    for (Index column = 0; column < columns; column += kWidth) {
      float* panel = panels + column * depth;
      const Index count = least(kWidth, columns - column);
      for (Index at = 0; count % kLanes != 0 && at < depth; ++at) {
        Simd::store(panel + at * kWidth + count / kLanes * kLanes, Simd::all(0));
      }
      transpose(panel, kWidth, b.data + column * b.across, b.across, count, depth, nullptr);
    }
  }

  /// The processor does not foresee runs that lie a row apart.
  static void prefetch(const float* run, Index count) {
    for (Index at = 0; at < count + kLine - 1; at += kLine) __builtin_prefetch(run + at);
  }

  /// Copies `count` floats, and zeros up to the end of the last vector.
  static void copy_padded(float* to, const float* from, Index count) {
    Index at = 0;
#pragma GCC unroll 4
    for (; at + kLanes <= count; at += kLanes) Simd::store(to + at, Simd::load(from + at));
    if (at < count) Simd::store(to + at, Simd::load_first(from + at, count - at));
  }

  /// to[column][row] = from[row][column], plus bias[row] if there is one.
  static void transpose(float* to, Index to_down, const float* from, Index from_down, Index rows,
                        Index columns, const float* bias) {
    const Index whole_rows = rows < 8 ? 0 : rows;
    const Index whole_columns = columns / 4 * 4;
    for (Index first = 0; first < whole_rows; first += 8) {
      // The last eight may overlap those before them.
      const Index row = least(first, rows - 8);
      for (Index column = 0; column < whole_columns; column += 4) {
        transpose_8_by_4(to + column * to_down + row, to_down, from + row * from_down + column,
                         from_down, bias != nullptr ? bias + row : nullptr);
      }
    }
    for (Index row = 0; row < rows; ++row) {
      for (Index column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
        const float value = from[row * from_down + column];
        to[column * to_down + row] = bias != nullptr ? value + bias[row] : value;
      }
    }
  }

  static void transpose_8_by_4(float* to, Index to_down, const float* from, Index from_down,
                               const float* bias) {
    __m256 rows[4];
    for (int i = 0; i < 4; ++i) {
      rows[i] = _mm256_loadu2_m128(from + (i + 4) * from_down, from + i * from_down);
    }
    const __m256 pairs[] = {
        _mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
        _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    const __m256 columns[] = {
        _mm256_shuffle_ps(pairs[0], pairs[1], 0x44), _mm256_shuffle_ps(pairs[0], pairs[1], 0xEE),
        _mm256_shuffle_ps(pairs[2], pairs[3], 0x44), _mm256_shuffle_ps(pairs[2], pairs[3], 0xEE)};
    for (int i = 0; i < 4; ++i) {
      _mm256_storeu_ps(to + i * to_down,
                       bias != nullptr ? columns[i] + _mm256_loadu_ps(bias) : columns[i]);
    }
  }

  /// Picks the smallest kernel that covers the block.
  template <int kHeight, int kVectors>
  static void dispatch(const Block& block, Index rows) {
    if constexpr (kHeight > 1) {
      if (rows < kHeight) return dispatch<kHeight - 1, kVectors>(block, rows);
    }
    if constexpr (kVectors > 1) {
      if (block.columns <= (kVectors - 1) * kLanes)
        return dispatch<kHeight, kVectors - 1>(block, rows);
    }
    kernel<kHeight, kVectors>(block);
  }

  /// With `kFills` it reads the right operand at `source`, and copies it to the panel as it goes.
  template <int kHeight, int kVectors, bool kFills = false>
  [[gnu::noinline]] static void kernel(const Block& block, const float* source = nullptr,
                                       Index source_down = 0) {
    const Index last_lanes = block.columns - (kVectors - 1) * kLanes;
    const auto load = [&](const float* row, int v) {
      return v + 1 < kVectors ? Simd::load(row + v * kLanes)
                              : Simd::load_first(row + v * kLanes, last_lanes);
    };

    Vector sums[kHeight][kVectors];
#pragma GCC unroll 6
    for (int r = 0; r < kHeight; ++r) {
      const float* row = block.out.data + r * block.out.down;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        __builtin_prefetch(row + v * kLanes, 1);
        sums[r][v] = block.resumes ? load(row, v) : Simd::all(0);
      }
    }

    // A copy, since the compiler must assume that a vector's store changes `block`.
    Operand a = block.a;
    float* b = block.panel;
    for (Index left = block.depth; left > 0; --left, a.data += a.across, b += kWidth) {
      Vector right[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        right[v] = Simd::load((kFills ? source : b) + v * kLanes);
        if constexpr (kFills) {
          Simd::store(b + v * kLanes, right[v]);
          // The next panel's part of this row, into the L2 cache.
          if (v * kLanes % kLine == 0) __builtin_prefetch(source + kWidth + v * kLanes, 0, 2);
        }
      }
      if constexpr (kFills) source += source_down;
#pragma GCC unroll 6
      for (int r = 0; r < kHeight; ++r) {
        const Vector factor = Simd::all(a.data[r * a.down]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[r][v] = Simd::fma(factor, right[v], sums[r][v]);
      }
    }

    const Result out = block.out;
#pragma GCC unroll 6
    for (int r = 0; r < kHeight; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Vector value = out.bias != nullptr ? sums[r][v] + load(out.bias, v) : sums[r][v];
        float* to = out.data + r * out.down + v * kLanes;
        if (v + 1 < kVectors || last_lanes == kLanes) {
          Simd::store(to, value);
        } else {
          Simd::store_first(to, value, last_lanes);
        }
      }
    }
  }

  Index panel_size_;
  float* panels_;
  float* strip_;
  float* turned_;
};

}  // namespace tutti::nn::detail
