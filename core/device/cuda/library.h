// Loading NVIDIA's libraries when they are first used, so that one binary runs with or without
// them.
#pragma once

#include <string>

#include "core/base/internal.h"

namespace tutti::detail::gpu {

/// A shared library that stays loaded. Throws `ErrorKind::Unavailable` if it or a function is
/// missing.
class TUTTI_INTERNAL Library {
 public:
  /// Looks on the loader's path, then in `folder`.
  explicit Library(std::string file, const std::string& folder = {});

  void* find(const char* function) const;

 private:
  std::string file_;
  void* handle_;
};

}  // namespace tutti::detail::gpu

// The second step lets the header's macros choose the version: cuMemAlloc is cuMemAlloc_v2.
#define TUTTI_QUOTE(text) #text
#define TUTTI_QUOTE_EXPANDED(text) TUTTI_QUOTE(text)

/// An entry of a function table, with the vendor's name and type, found in the member `library`.
#define TUTTI_IMPORT(function)           \
  decltype(&::function) const function = \
      reinterpret_cast<decltype(&::function)>(library.find(TUTTI_QUOTE_EXPANDED(function)))
