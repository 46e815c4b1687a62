#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "examples/train_gpt2/mapped_file.h"

/// Token ids in a mapped file: a .npy of integers, a .bin of llm.c or nanoGPT, or else its bytes.
class TokenFile {
 public:
  /// Where the ids lie in the file, and how.
  struct Layout {
    std::uint64_t offset = 0;
    std::uint64_t count = 0;
    std::size_t item_size = 1;
    bool is_signed = false;
    bool is_big_endian = false;
    /// For the user.
    const char* format = "bytes";
  };

  explicit TokenFile(const std::string& path);

  const std::string& path() const { return file_.path(); }
  std::size_t size() const { return layout_.count; }
  const char* format() const { return layout_.format; }
  bool holds_bytes() const { return layout_.item_size == 1; }

  /// Copies the ids from position `first` on. Throws at one that is not below `vocab`.
  void read(std::size_t first, std::span<std::int64_t> ids, std::int64_t vocab) const;
  /// Throws now where `read` would later. Of a large file it reads only the start.
  void check_ids(std::int64_t vocab) const;

 private:
  MappedFile file_;
  Layout layout_;
};
