#include "core/checkpoint/checksum.h"

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kDigits = 16;

/// Where the digits of the header's checksum are. A quote inside a name or a text is escaped, so
/// only the key itself can match.
std::size_t find_digits(const std::string& header) {
  const std::string key = fmt::format(R"(,"{}":")", kHeaderChecksumKey);
  const std::size_t at = header.find(key);
  return at == header.npos ? at : at + key.size();
}

std::string checksum_of(std::string_view text) { return checksum_text(hash_of(text)); }

}  // namespace

std::string checksum_text(std::uint64_t hash) { return fmt::format("{:016x}", hash); }

void seal_header(std::string& header) {
  header.replace(find_digits(header), kDigits, checksum_of(header));
}

void verify_header(std::string header, const Metadata& metadata, const std::string& path) {
  const auto first = metadata.lower_bound(std::string(kReservedPrefix));
  if (first == metadata.end() || !first->first.starts_with(kReservedPrefix)) return;

  const auto version = metadata.find(kFormatKey);
  if (version != metadata.end() && version->second != kFormatVersion) {
    fail(ErrorKind::BadData,
         "{} has format version {:.20}, but this Tutti reads version {}. Use a newer Tutti.", path,
         version->second, kFormatVersion);
  }
  if (const std::size_t digits = find_digits(header); digits != header.npos) {
    const std::string stored = header.substr(digits, kDigits);
    if (checksum_of(header.replace(digits, kDigits, kBlankChecksum)) == stored) return;
  }
  fail(ErrorKind::BadData,
       "{} was altered or damaged: its header does not match its checksum. Use another copy; or, "
       "if you edited it, save it without the \"tutti.\" metadata.",
       path);
}

}  // namespace tutti::detail
