// The bytes of GPU memory that a kernel reads and writes, for the kernels of a transformer's step.
// Arrays with one value for each row or column are left out.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "nn/kernels/cuda/kernels.h"

namespace tutti::simulator::traffic {

using namespace nn::detail;
using Bytes = std::optional<std::int64_t>;

inline constexpr std::int64_t kFloat = sizeof(float);

/// Overloads for a base class win over this.
inline Bytes of(...) { return std::nullopt; }

/// The elements of an operand, which may be broadcast.
inline std::int64_t distinct(const Walk& walk, std::int64_t Offsets::* operand) {
  std::int64_t count = 1;
  for (int d = 0; d < walk.dims; ++d) count *= walk.strides[d].*operand != 0 ? walk.sizes[d] : 1;
  return count;
}

inline std::int64_t one_if(const void* operand) { return operand != nullptr ? 1 : 0; }

inline Bytes of(const Map& k) {
  return kFloat * (k.count + distinct(k.walk, &Offsets::a) +
                   (k.b != k.a ? distinct(k.walk, &Offsets::b) : 0));
}
inline Bytes of(const MapQuads& k) { return kFloat * (k.b != k.a ? 3 : 2) * k.length; }
inline Bytes of(const Copy& k) {
  return k.count * size_of(k.out_type) +
         one_if(k.a) * distinct(k.walk, &Offsets::a) * size_of(k.a_type);
}
inline Bytes of(const Iota& k) { return k.count * size_of(k.type); }
inline Bytes of(const Reduce& k) { return kFloat * (k.count / k.blocks * k.length + k.count); }
inline Bytes of(const ReduceStrips& k) { return of(k.sums); }
inline Bytes of(const GatherRows& k) { return kFloat * 2 * k.count; }
inline Bytes of(const ScatterByFirstUse& k) { return kFloat * 3 * k.count * k.rows.count; }
inline Bytes of(const RandomMask& k) { return kFloat * 2 * k.count; }
inline Bytes of(const CrossEntropy& k) {
  return kFloat * (1 + one_if(k.slopes)) * k.count * k.length;
}
inline Bytes of(const AttentionWeights& k) {
  std::int64_t seen = 0;
  for (std::int64_t query = 0; query < k.queries; ++query) {
    seen += std::min(k.first_reach + query, k.length);
  }
  return kFloat * (1 + one_if(k.gradients)) * (k.count / k.queries * seen + k.count * k.length);
}
inline Bytes of(const NormaliseRows& k) { return kFloat * 2 * k.count * k.length; }
inline Bytes of(const NormaliseRowsGrad& k) {
  return kFloat * (3 + one_if(k.addend)) * k.count * k.length;
}
inline Bytes of(const NormWeightStrips& k) { return kFloat * 2 * k.sums.rows * k.sums.length; }
inline Bytes of(const AddBias& k) { return kFloat * 2 * k.count; }
inline Bytes of(const ListMatrices& k) { return k.count * sizeof(void*); }

// Their tables lie in GPU memory, so these count whole chunks, and a step that clips.
inline Bytes of(const AdamUpdateTogether& k) { return kFloat * 7 * k.count * kChunkFloats; }
inline Bytes of(const SquareSumsTogether& k) { return kFloat * k.count * kChunkFloats; }
inline Bytes of(const ScaleByTogether& k) { return kFloat * 2 * k.count * kChunkFloats; }

}  // namespace tutti::simulator::traffic
