// Matrix products on a GPU.
#pragma once

#include <cublas_v2.h>

#include "core/device/cuda/library.h"
#include "nn/kernels/common/table.h"

namespace tutti::nn::detail {

struct Cublas {
  tutti::detail::gpu::Library library{"libcublas.so." TUTTI_QUOTE_EXPANDED(CUBLAS_VER_MAJOR),
                                      TUTTI_CUDA_LIBRARY_DIR};

  TUTTI_IMPORT(cublasCreate);
  TUTTI_IMPORT(cublasGetStatusString);
  TUTTI_IMPORT(cublasSgemm_64);
  TUTTI_IMPORT(cublasSgemmStridedBatched_64);
};

/// Queues `product`, less its bias, on the default stream. It is computed in float32, never TF32.
void gemm_on_gpu(Gemm product, Device device);

}  // namespace tutti::nn::detail
