// Matrix products on a GPU.
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>

#include "core/device/cuda/library.h"
#include "nn/kernels/common/table.h"

namespace tutti::nn::detail {

struct Cublas {
  tutti::detail::gpu::Library library{"libcublas.so." TUTTI_QUOTE_EXPANDED(CUBLAS_VER_MAJOR),
                                      TUTTI_CUDA_LIBRARY_DIR};

  TUTTI_IMPORT(cublasCreate);
  TUTTI_IMPORT(cublasGetStatusString);
  TUTTI_IMPORT(cublasGemmEx_64);
  TUTTI_IMPORT(cublasGemmBatchedEx_64);
  TUTTI_IMPORT(cublasGemmStridedBatchedEx_64);

  // libcublas links libcublasLt, so a search of the first finds these too.
  TUTTI_IMPORT(cublasLtCreate);
  TUTTI_IMPORT(cublasLtMatmul);
  TUTTI_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  TUTTI_IMPORT(cublasLtMatmulDescCreate);
  TUTTI_IMPORT(cublasLtMatmulDescDestroy);
  TUTTI_IMPORT(cublasLtMatmulDescSetAttribute);
  TUTTI_IMPORT(cublasLtMatmulPreferenceCreate);
  TUTTI_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  TUTTI_IMPORT(cublasLtMatrixLayoutCreate);
  TUTTI_IMPORT(cublasLtMatrixLayoutDestroy);
};

// Both queue on the default stream, in the precision of `matmul_precision()`.

/// Gives true if there is a bias that cuBLAS could not add, and that is left to the caller.
[[nodiscard]] bool gemm_on_gpu(Gemm product, Device device);
/// `count` products of the shape of `model`. `lists`, in GPU memory, has the addresses of all their
/// results, then of their left operands, and then of their right ones.
void listed_gemms_on_gpu(const Gemm& model, float* const* lists, std::int64_t count, Device device);

}  // namespace tutti::nn::detail
