#include "core/device/device.h"
#include "core/support/fail.h"
#include "nn/kernels/table.h"

namespace tutti::nn::detail {

Kernels& cuda_kernels(int index) {
  tutti::detail::fail(ErrorKind::Unavailable,
                      "cannot compute on cuda:{}: {}. \"auto\" would run on the CPU.", index,
                      tutti::detail::why_no_gpu());
}

}  // namespace tutti::nn::detail
