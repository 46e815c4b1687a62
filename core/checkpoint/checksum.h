// What Tutti adds to a safetensors file's metadata: a format version and checksums.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <tutti/safetensors.h>

namespace tutti::detail {

constexpr std::string_view kReservedPrefix = "tutti.";
constexpr const char* kFormatKey = "tutti.format";
constexpr const char* kFormatVersion = "1";
constexpr const char* kHeaderChecksumKey = "tutti.header_checksum";
/// Stands for a checksum that is not known yet, and for the header's own while it is computed.
constexpr const char* kBlankChecksum = "0000000000000000";

inline std::string checksum_key(const std::string& tensor) { return "tutti.checksum/" + tensor; }

/// 64-bit XXH3, as 16 hexadecimal digits.
class Checksum {
 public:
  Checksum();
  ~Checksum();

  void add(std::span<const std::byte> bytes);
  std::string text() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string checksum_of(std::string_view text);

/// Fills in the blank checksum of a formatted header.
void seal_header(std::string& header);
/// Throws if the header is of another version or was altered. Other programs' files pass.
void verify_header(std::string header, const Metadata& metadata, const std::string& path);

}  // namespace tutti::detail
