#include "core/control/control_link.h"

#include <array>
#include <cstdint>

namespace tutti::detail {
namespace {

/// A frame goes behind its length, as `FrameBuffer` expects.
using FrameLength = std::uint64_t;
constexpr std::size_t kReservedFrame = sizeof(FrameLength) + ControlLink::kReserveBytes;

}  // namespace

ControlLink::ControlLink(Link link) : link_(std::move(link)) {
  unsent_.reserve(2 * kReservedFrame);
}

void ControlLink::post(std::string_view frame) {
  unsent_.reserve(unsent_.size() + sizeof(FrameLength) + frame.size() + kReservedFrame);
  post_from_reserve(frame);
}

void ControlLink::post_from_reserve(std::string_view frame) noexcept {
  const FrameLength length = frame.size();
  unsent_.append(reinterpret_cast<const char*>(&length), sizeof length).append(frame);
}

void ControlLink::flush() noexcept {
  if (unsent_.empty()) return;
  // A broken link takes everything. Reading finds the break, after whatever the peer said last.
  const std::optional<std::size_t> sent = link_.send(std::as_bytes(std::span(unsent_)));
  unsent_.erase(0, sent.value_or(unsent_.size()));
}

std::optional<std::size_t> ControlLink::receive() {
  std::array<char, 4 * kTlsRecordBytes> bytes;
  const std::optional<std::size_t> size = link_.receive(std::as_writable_bytes(std::span(bytes)));
  if (size) received_.append({bytes.data(), *size});
  return size;
}

}  // namespace tutti::detail
