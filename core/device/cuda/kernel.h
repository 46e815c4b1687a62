// How kernels are written, so that a GPU and a CPU run the same body.
//
// A kernel is a plain struct of arguments with a `count`, and a call operator that does the work of
// one index below it. Indices run in no particular order, so none may touch what another writes.
// TUTTI_KERNEL(Name) makes it launchable.
#pragma once

#include <cstdint>

#include "core/base/host_device.h"

namespace tutti::detail::gpu {

inline constexpr unsigned kBlockThreads = 256;

}  // namespace tutti::detail::gpu

// nvcc makes an entry point; the host needs that entry's name. The simulator has its own
// definition.
#if defined(__CUDACC__)
#define TUTTI_KERNEL(Name)                                                          \
  extern "C" __global__ void __launch_bounds__(::tutti::detail::gpu::kBlockThreads) \
      tutti_##Name(const __grid_constant__ Name kernel) {                           \
    const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;              \
    const std::int64_t first = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; \
    for (std::int64_t i = first; i < kernel.count; i += threads) kernel(i);         \
  }
#elif !defined(TUTTI_KERNEL)
#define TUTTI_KERNEL(Name) \
  constexpr const char* entry_point(const Name& /*kernel*/) { return "tutti_" #Name; }
#endif
