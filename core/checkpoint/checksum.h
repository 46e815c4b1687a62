// What Tutti adds to a safetensors file's metadata: a format version and checksums.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <tutti/safetensors.h>

#include "core/base/hash.h"

namespace tutti::detail {

constexpr std::string_view kReservedPrefix = "tutti.";
constexpr const char* kFormatKey = "tutti.format";
constexpr const char* kFormatVersion = "1";
constexpr const char* kHeaderChecksumKey = "tutti.header_checksum";
/// Stands for a checksum that is not known yet, and for the header's own while it is computed.
constexpr const char* kBlankChecksum = "0000000000000000";

inline std::string checksum_key(const std::string& tensor) { return "tutti.checksum/" + tensor; }

/// A hash as the file stores it: 16 hexadecimal digits.
std::string checksum_text(std::uint64_t hash);

/// Fills in the blank checksum of a formatted header.
void seal_header(std::string& header);
/// Throws if the header is of another version or was altered. Other programs' files pass.
void verify_header(std::string header, const Metadata& metadata, const std::string& path);

}  // namespace tutti::detail
