#pragma once

/// Marks arithmetic that is written once, for the CPU and for GPU kernels.
#ifdef __CUDACC__
#define TUTTI_HOST_DEVICE __host__ __device__
#else
#define TUTTI_HOST_DEVICE
#endif
