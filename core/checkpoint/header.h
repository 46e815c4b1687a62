// The JSON header of a safetensors file.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <tutti/safetensors.h>

namespace tutti::detail {

static_assert(std::endian::native == std::endian::little, "tensors are stored as they lie");

/// The format's own limit.
constexpr std::uint64_t kLargestHeader = 100'000'000;

struct StoredTensor {
  TensorInfo info;
  /// Its bytes, counted from the end of the header.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct Header {
  /// Ordered by `begin`.
  std::vector<StoredTensor> tensors;
  Metadata metadata;
};

/// Checks that each tensor's shape fits its bytes, and that they leave no gap and do not overlap.
Header parse_header(std::string_view text, const std::string& path);
/// Padded to a multiple of 8 bytes.
std::string format_header(const Header& header);

/// "float32[2, 3]"
std::string type_and_shape(const TensorInfo& info);
/// Throws if this tensor of the file `path` has a type that Tutti lacks.
void require_supported(const TensorInfo& info, const std::string& path);
/// Applies the rule for a missing shape, and refuses one that does not fit `data`.
TensorInfo info_of(const std::string& name, ConstView data, const std::vector<std::int64_t>& shape);

}  // namespace tutti::detail
