// 64-bit XXH3, which is the same in every build. It finds accidents, and is no defence against
// forgery.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "core/base/internal.h"

namespace tutti::detail {

TUTTI_INTERNAL std::uint64_t hash_of(std::string_view bytes);

/// Gives `hash_of` for bytes that come in pieces.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  void add(std::span<const std::byte> bytes);
  std::uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tutti::detail
