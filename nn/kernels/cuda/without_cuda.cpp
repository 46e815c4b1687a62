#include "core/base/fail.h"
#include "core/device/device.h"
#include "nn/kernels/common/table.h"

namespace tutti::nn::detail {

Kernels& cuda_kernels(int index) {
  tutti::detail::fail(ErrorKind::Unavailable,
                      "cannot compute on cuda:{}: {}. \"auto\" would run on the CPU.", index,
                      tutti::detail::why_no_gpu());
}

}  // namespace tutti::nn::detail
