// For a program that maps a .npy file instead of reading it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/internal.h"
#include "samplers/formats/array.h"

namespace tutti::detail {

struct NpyLayout {
  /// Without its memory. Its shape has not been checked against the file's size.
  Array array;
  /// Where the elements begin, once the file is inflated.
  std::uint64_t offset = 0;
};

/// Reads only the header. Gives nothing if `path` is no .npy file. `remedy` ends the error for a
/// type that is neither a number nor text.
TUTTI_INTERNAL std::optional<NpyLayout> inspect_npy(const std::string& path,
                                                    std::string_view remedy);

}  // namespace tutti::detail
