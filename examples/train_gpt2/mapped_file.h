#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/base/descriptor.h"

/// A regular file in the address space. The system reads only the pages that are looked at.
class MappedFile {
 public:
  explicit MappedFile(std::string path);

  const std::string& path() const { return path_; }
  std::string_view bytes() const { return {memory_.get(), size_}; }

  /// Throws if the file has shrunk, since a look beyond its end would kill the process.
  void check_whole() const;
  /// Takes the pages that have been looked at out of this process's memory.
  void release() const;

 private:
  std::string path_;
  tutti::detail::Descriptor file_;
  std::size_t size_ = 0;
  std::shared_ptr<char> memory_;
};
