#include "core/training/compression.h"

#include <algorithm>
#include <map>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

template <class Half>
class Compressor {
 public:
  Exchange operator()(const GradientBucket& bucket) {
    const std::span<float> values = bucket.data.as<float>();
    std::vector<Half>& wire = wires_[bucket.index];
    wire.resize(values.size());
    std::ranges::transform(values, wire.begin(), [](float value) { return Half(value); });
    return {bucket.group.all_reduce_async(wire, Op::Mean, bucket.options), [values, &wire] {
              std::ranges::transform(wire, values.begin(),
                                     [](Half value) { return static_cast<float>(value); });
            }};
  }

 private:
  std::map<std::size_t, std::vector<Half>> wires_;
};

}  // namespace

void check_compression(std::optional<DType> type, const CommHook& hook) {
  if (!type) return;
  if (*type != DType::Float16 && *type != DType::BFloat16) {
    refuse("gradients can be compressed to float16 or bfloat16, not to {}", to_string(*type));
  }
  if (hook) refuse("compression is itself a comm_hook: set only one of the two");
}

CommHook compression_hook(DType type) {
  return type == DType::Float16 ? CommHook(Compressor<float16>()) : Compressor<bfloat16>();
}

}  // namespace tutti::detail
