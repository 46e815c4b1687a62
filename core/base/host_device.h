#pragma once

/// Marks arithmetic that is compiled for both the CPU and the GPU.
#ifdef __CUDACC__
#define TUTTI_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TUTTI_HOST_DEVICE [[gnu::always_inline]] inline
#endif
