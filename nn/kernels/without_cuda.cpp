#include "core/support/fail.h"
#include "nn/kernels/table.h"

namespace tutti::nn::detail {

Kernels& cuda_kernels(int index) {
  tutti::detail::fail(ErrorKind::Unavailable,
                      "cannot compute on cuda:{}: this build has no GPU kernels. Use the CPU.",
                      index);
}

}  // namespace tutti::nn::detail
