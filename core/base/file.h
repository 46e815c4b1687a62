// Files read at any offset, and files replaced in one step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/base/descriptor.h"

namespace tutti::detail {

/// False only if `path` is known to be absent: any other trouble is left for opening it to report.
bool may_exist(const std::string& path);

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

/// A file that takes the place of `path` on `commit`, and is removed without it.
///
/// It is written as "<path>.partial", under a lock. The next writer takes over what a killed one
/// left, so leftovers do not pile up, while writers that run at once each get a name of their own.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void commit();

 private:
  bool claim(const std::string& name);
  [[noreturn]] void fail_write() const;

  std::string path_;
  /// `path_` with links followed, so that a link stays a link.
  std::string target_;
  std::string temporary_;
  Descriptor file_;
};

}  // namespace tutti::detail
