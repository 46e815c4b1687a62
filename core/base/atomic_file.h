// Files replaced in one step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/base/descriptor.h"
#include "core/base/internal.h"

namespace tutti::detail {

/// A file that takes the place of `path` on `commit`, and is removed without it.
///
/// It is written as "<path>.partial", under a lock. Writers that run at once each get a name of
/// their own, "<path>.partial1" and so on, and each first removes those that no writer has locked.
///
/// A writer from a later `generation` of an elastic job numbers its file in a later thousand, and
/// removes those of earlier ones even if they are locked. So a frozen writer that the job has left
/// behind finds nothing to put in place when it wakes.
///
/// Object-store mounts take a file only from front to back. There it is put together in a spool
/// file in TMPDIR, and copied on `commit`.
class TUTTI_INTERNAL AtomicFile {
 public:
  explicit AtomicFile(std::string path, int generation = 0);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void commit();
  /// In place of those two: throws where they would for `size` bytes, but leaves `path` as it is.
  void rehearse(std::uint64_t size);

 private:
  bool claim(const std::string& name);
  void open_spool();
  void copy_spool();
  void sync();
  void rename_to(const std::string& name);
  void check_replaceable() const;
  void check_size_limit(std::uint64_t size) const;
  [[noreturn]] void fail_write() const;
  [[noreturn]] void fail_spool() const;

  std::string path_;
  int generation_;
  /// `path_` with links followed, so that a link stays a link.
  std::string target_;
  std::string temporary_;
  Descriptor file_;
  Descriptor spool_;
  bool is_empty_ = true;
};

}  // namespace tutti::detail
