// Random bytes, keys and MACs.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "core/base/internal.h"

namespace tutti::detail {

/// The size of a key and of a MAC.
inline constexpr std::size_t kDigestSize = 32;

/// What the two ends of a link must share. It carries the choice of encryption with it, so that no
/// key that is derived from it can lose that.
struct Key {
  std::string bytes;
  /// Whether TCP links go under TLS.
  bool encrypts = false;

  /// A key that is good for `purpose` alone.
  Key derive(std::string_view purpose) const;
};

/// At most 256.
std::string random_bytes(std::size_t size);
/// `size` random bytes, in hexadecimal.
TUTTI_INTERNAL std::string random_token(std::size_t size);
std::string to_hex(std::string_view bytes);

std::string derive_key(std::string_view material);
/// HMAC-SHA-256. `key` is not empty.
std::string mac_of(std::string_view message, std::string_view key);
/// Takes as long wherever they differ.
bool macs_match(std::string_view expected, std::string_view given);

}  // namespace tutti::detail
