// Copies to, from and within GPUs. The host's side always passes through pinned memory: given
// ordinary memory, the driver would block the host behind the stream.
#include <algorithm>
#include <cstring>
#include <vector>

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/device/cuda/memory.h"
#include "core/device/cuda/per_device.h"
#include "core/device/gpu.h"

namespace tutti::detail::gpu {
namespace {

void copy_to_device(Device device, const std::byte* from, std::byte* to, std::size_t bytes,
                    StreamHandle stream) {
  for (std::size_t done = 0; done < bytes; done += kPinnedPieceBytes) {
    const std::size_t piece = std::min(bytes - done, kPinnedPieceBytes);
    const auto pinned = take_pinned_block(device, piece);
    std::memcpy(pinned->data, from + done, piece);
    queue_copy(device, pinned->data, to + done, piece, stream);
    pinned->last_use.record(stream);
  }
}

void copy_to_host(Device device, const std::byte* from, std::byte* to, std::size_t bytes,
                  StreamHandle stream) {
  const auto pinned = take_pinned_block(device, std::min(bytes, kPinnedPieceBytes));
  for (std::size_t done = 0; done < bytes; done += kPinnedPieceBytes) {
    const std::size_t piece = std::min(bytes - done, kPinnedPieceBytes);
    queue_copy(device, from + done, pinned->data, piece, stream);
    pinned->last_use.record(stream);
    pinned->last_use.wait();
    std::memcpy(to + done, pinned->data, piece);
  }
}

struct UploadStream : Stream {
  using Stream::Stream;
};

}  // namespace

void queue_copy(Device device, const void* from, void* to, std::size_t bytes, StreamHandle stream) {
  if (bytes == 0 || from == to) return;
  const DeviceScope scope(device);
  check(driver().cuMemcpyAsync(address_of(to), address_of(from), bytes,
                               static_cast<CUstream>(stream)),
        "copy GPU memory");
}

void copy(ConstView from, View to, StreamHandle stream) {
  const auto* source = static_cast<const std::byte*>(from.data());
  auto* target = static_cast<std::byte*>(to.data());
  const std::size_t bytes = from.size_bytes();
  if (from.device() == to.device()) {
    queue_copy(to.device(), source, target, bytes, stream);
  } else if (from.device().is_cpu()) {
    copy_to_device(to.device(), source, target, bytes, stream);
  } else if (to.device().is_cpu()) {
    copy_to_host(from.device(), source, target, bytes, stream);
  } else {  // A rank has one GPU, so this is too rare to deserve peer access.
    std::vector<std::byte> between(bytes);
    copy_to_host(from.device(), source, between.data(), bytes, nullptr);
    copy_to_device(to.device(), between.data(), target, bytes, stream);
  }
}

std::shared_ptr<void> upload(ConstView data, Device device) {
  CUstream stream = per_device<UploadStream>(device).handle();
  const auto block = take_device_block(device, data.size_bytes());
  copy_to_device(device, static_cast<const std::byte*>(data.data()),
                 static_cast<std::byte*>(block->data), data.size_bytes(), stream);
  block->last_use.record(stream);
  block->last_use.precede(nullptr);
  return {block->data, [block](void* /*data*/) {
            try {
              block->last_use.record(nullptr);
            } catch (const Error& error) {  // The GPU is lost; its next use throws that again.
              log(LogLevel::Debug, cause_of(error));
            }
          }};
}

void zero(View data, StreamHandle stream) {
  const DeviceScope scope(data.device());
  check(driver().cuMemsetD8Async(address_of(data.data()), 0, data.size_bytes(),
                                 static_cast<CUstream>(stream)),
        "zero GPU memory");
}

}  // namespace tutti::detail::gpu
