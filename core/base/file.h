// Files read at any offset.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/base/descriptor.h"

namespace tutti::detail {

/// False only if `path` is known to be absent: any other trouble is left for opening it to report.
bool may_exist(const std::string& path);

/// Throws "cannot <verb> <path>" unless `mode` is that of a regular file.
void require_regular(mode_t mode, std::string_view verb, const std::string& path);

/// A regular file. It stays the same file even if another is renamed over it, and a forked child
/// may go on reading it.
class InputFile {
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
