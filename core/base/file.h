// Files read at any offset.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/base/descriptor.h"
#include "core/base/internal.h"

namespace tutti::detail {

/// False only if `path` is known to be absent: any other trouble is left for opening it to report.
bool may_exist(const std::string& path);

/// Throws "cannot <verb> <path>" unless `mode` is that of a regular file.
void require_regular(mode_t mode, std::string_view verb, const std::string& path);

/// What people fetch in place of a file, if its first bytes show one: "it is a web page. ...".
TUTTI_INTERNAL std::optional<std::string_view> describe_stand_in(std::string_view start);

/// A regular file. It stays the same file even if another is renamed over it, and a forked child
/// may go on reading it.
class TUTTI_INTERNAL InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> output) const;

 private:
  std::string path_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace tutti::detail
