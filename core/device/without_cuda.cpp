#include "core/base/fail.h"
#include "core/device/gpu.h"

namespace tutti::detail {

int gpu_count() { return 0; }

std::string why_no_gpu() {
  return "this build of Tutti has no CUDA support (configure it with -DTUTTI_WITH_CUDA=ON)";
}

namespace gpu {
namespace {

[[noreturn]] void unavailable() {
  fail(ErrorKind::Unavailable, "cannot use GPU memory: {}", why_no_gpu());
}

}  // namespace

std::shared_ptr<void> allocate(Device, std::size_t, StreamHandle) { unavailable(); }
std::shared_ptr<void> upload(ConstView, Device) { unavailable(); }
void copy(ConstView, View, StreamHandle) { unavailable(); }
void zero(View, StreamHandle) { unavailable(); }
void synchronize(Device, StreamHandle) { unavailable(); }
std::string identity(Device) { unavailable(); }
std::string bus_id(Device) { unavailable(); }

}  // namespace gpu
}  // namespace tutti::detail
