#include "core/base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/base/fail.h"

namespace tutti::detail {

void require_regular(mode_t mode, std::string_view verb, const std::string& path) {
  if (S_ISREG(mode)) return;
  fail(ErrorKind::Io, "cannot {} {}: it is {}. Name a regular file.", verb, path,
       S_ISDIR(mode) ? "a folder" : "a device, a pipe or a socket");
}

bool may_exist(const std::string& path) {
  return ::access(path.c_str(), F_OK) == 0 || errno != ENOENT;
}

std::optional<std::string_view> describe_stand_in(std::string_view start) {
  // Blanks, and a byte-order mark.
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n\xEF\xBB\xBF"), start.size()));
  const auto holds = [&](std::string_view text) { return start.find(text) != start.npos; };
  if (start.starts_with("version https://git-lfs.github.com/spec/")) {
    return "it is a Git LFS pointer, which stands in for the real file. Fetch that with `git lfs "
           "pull`.";
  }
  if (start.starts_with('<') && holds("<Error>")) {
    return "it is a server's error message. Read it, and download the file again.";
  }
  constexpr std::array kTags = {"<html", "<HTML", "<!doctype", "<!DOCTYPE"};
  if (start.starts_with('<') && std::ranges::any_of(kTags, holds)) {
    return "it is a web page. Download the file itself, not the page that shows it.";
  }
  return {};
}

InputFile::InputFile(std::string path)
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    : path_(std::move(path)),
      file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), OnFork::Keep) {
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) != 0) fail_errno("read " + path_, ErrorKind::Io);
  require_regular(status.st_mode, "read", path_);
  size_ = status.st_size;
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> output) const {
  while (!output.empty()) {
    const ssize_t got = ::pread(file_.get(), output.data(), output.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_errno("read " + path_, ErrorKind::Io);
    if (got == 0) fail(ErrorKind::BadData, "{} was cut short while it was being read", path_);
    output = output.subspan(got);
    offset += got;
  }
}

}  // namespace tutti::detail
