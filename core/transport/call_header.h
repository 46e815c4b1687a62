#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/transport/call.h"

namespace tutti::detail {

/// What a rank tells all others at the start of a collective. Its payload follows it in memory.
struct CallHeader {
  Signature signature;
  std::uint32_t payload_size = 0;
  /// 1 if the sender stays inside this call until it is done.
  std::uint16_t is_blocking = 0;
  News news = 0;

  std::span<const std::byte> payload() const {
    return {reinterpret_cast<const std::byte*>(this + 1), payload_size};
  }
  std::string_view text() const { return {reinterpret_cast<const char*>(this + 1), payload_size}; }
};

}  // namespace tutti::detail
