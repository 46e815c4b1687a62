#include "examples/train_gpt2/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

MappedFile::MappedFile(std::string path)
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  const auto refuse = [&](const char* verb, const char* cause) {
    throw std::runtime_error(fmt::format("cannot {} {}: {}", verb, path_, cause));
  };
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) != 0) refuse("read", std::strerror(errno));
  if (!S_ISREG(status.st_mode))
    refuse("map", "it is a folder, a pipe or a device. Name a regular file.");
  size_ = status.st_size;
  if (size_ == 0) return;
  void* const start = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file_.get(), 0);
  if (start == MAP_FAILED) refuse("map", std::strerror(errno));
  memory_.reset(static_cast<char*>(start), [size = size_](char* at) { ::munmap(at, size); });
}

void MappedFile::check_whole() const {
  struct stat status{};
  if (::fstat(file_.get(), &status) == 0 && std::cmp_greater_equal(status.st_size, size_)) return;
  throw std::runtime_error(path_ + " was cut short while in use. Leave it as it is during a run.");
}

void MappedFile::release() const { ::madvise(memory_.get(), size_, MADV_DONTNEED); }
