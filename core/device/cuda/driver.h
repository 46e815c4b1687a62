// The CUDA driver: its function table, errors and contexts.
#pragma once

#include <string>
#include <string_view>

#include <cuda.h>

#include "core/device/cuda/library.h"
#include "core/device/device.h"

namespace tutti::detail::gpu {

struct Driver {
  Library library{"libcuda.so.1"};

  TUTTI_IMPORT(cuInit);
  TUTTI_IMPORT(cuDriverGetVersion);
  TUTTI_IMPORT(cuGetErrorName);
  TUTTI_IMPORT(cuGetErrorString);
  TUTTI_IMPORT(cuDeviceGetCount);
  TUTTI_IMPORT(cuDeviceGet);
  TUTTI_IMPORT(cuDeviceGetUuid);
  TUTTI_IMPORT(cuDeviceGetPCIBusId);
  TUTTI_IMPORT(cuDevicePrimaryCtxRetain);
  TUTTI_IMPORT(cuCtxPushCurrent);
  TUTTI_IMPORT(cuCtxPopCurrent);
  TUTTI_IMPORT(cuCtxGetStreamPriorityRange);
  TUTTI_IMPORT(cuMemAlloc);
  TUTTI_IMPORT(cuMemFree);
  TUTTI_IMPORT(cuMemHostAlloc);
  TUTTI_IMPORT(cuMemFreeHost);
  TUTTI_IMPORT(cuPointerGetAttribute);
  TUTTI_IMPORT(cuMemcpyAsync);
  TUTTI_IMPORT(cuMemsetD8Async);
  TUTTI_IMPORT(cuStreamCreateWithPriority);
  TUTTI_IMPORT(cuStreamDestroy);
  TUTTI_IMPORT(cuStreamWaitEvent);
  TUTTI_IMPORT(cuEventCreate);
  TUTTI_IMPORT(cuEventDestroy);
  TUTTI_IMPORT(cuEventRecord);
  TUTTI_IMPORT(cuEventQuery);
  TUTTI_IMPORT(cuModuleLoadData);
  TUTTI_IMPORT(cuModuleGetFunction);
  TUTTI_IMPORT(cuLaunchKernel);
};

const Driver& driver();

/// Throws "cannot <action>: <the driver's reason>" unless `result` is success.
void check(CUresult result, std::string_view action);

/// Makes `device` this thread's current one, then restores the program's own choice. It enters the
/// primary context, so pointers and streams are shared with the CUDA runtime, cuBLAS and NCCL.
/// Inside a scope of the same device it costs nothing, so no code of the program may run in one.
class TUTTI_INTERNAL DeviceScope {
 public:
  explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int outer_;
  int index_;
};

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace tutti::detail::gpu
