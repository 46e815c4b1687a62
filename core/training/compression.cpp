#include "core/training/compression.h"

#include <map>

#include "core/base/fail.h"
#include "core/device/device.h"
#include "core/reduce/floats.h"

namespace tutti::detail {

void check_compression(std::optional<DType> type, const CommHook& hook) {
  if (!type) return;
  if (*type != DType::Float16 && *type != DType::BFloat16) {
    refuse("gradients can be compressed to float16 or bfloat16, not to {}", to_string(*type));
  }
  if (hook) refuse("compression is itself a comm_hook: set only one of the two");
}

CompressionKernels host_compression_kernels() {
  auto allocate_once = [kept = std::map<std::size_t, std::shared_ptr<void>>()](
                           const GradientBucket& bucket, std::size_t bytes) mutable {
    std::shared_ptr<void>& memory = kept[bucket.index];
    if (!memory) memory = allocate(Device::cpu(), bytes);
    return memory;
  };
  return {std::move(allocate_once), convert_floats};
}

CommHook compression_hook(DType type, CompressionKernels kernels) {
  return [type, kernels = std::move(kernels)](const GradientBucket& bucket) {
    const View values = bucket.data;
    const std::shared_ptr<void> memory = kernels.allocate(bucket, values.count() * size_of(type));
    const View compressed(memory.get(), values.count(), type, values.device());
    kernels.convert(values, compressed);
    CallOptions options = bucket.options;
    options.lossy = true;
    return Exchange{
        bucket.group.all_reduce_async(compressed, Op::Mean, options),
        [convert = kernels.convert, memory, compressed, values] { convert(compressed, values); }};
  };
}

}  // namespace tutti::detail
