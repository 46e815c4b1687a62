#include "core/base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include <climits>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

/// With its final slash; empty for the current folder.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Unlike `realpath`, this also follows a link to a file that does not exist yet.
std::string follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  for (int depth = 0; depth < kMostLinks; ++depth) {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length <= 0) break;
    target.resize(length);
    path = target.front() == '/' ? target : folder_of(path).append(target);
  }
  return path;
}

void require_regular(const struct stat& status, std::string_view verb, const std::string& path) {
  if (S_ISREG(status.st_mode)) return;
  fail(ErrorKind::Io, "cannot {} {}: it is {}. Name a regular file.", verb, path,
       S_ISDIR(status.st_mode) ? "a folder" : "a device, a pipe or a socket");
}

}  // namespace

bool may_exist(const std::string& path) {
  return ::access(path.c_str(), F_OK) == 0 || errno != ENOENT;
}

InputFile::InputFile(std::string path)
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    : path_(std::move(path)),
      file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), OnFork::Keep) {
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) != 0) fail_errno("read " + path_, ErrorKind::Io);
  require_regular(status, "read", path_);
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

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), target_(follow_links(path_)) {
  if (path_.empty()) refuse("cannot write a file with an empty name");
  struct stat old{};
  const bool replaces = ::stat(target_.c_str(), &old) == 0;
  if (!replaces && errno != ENOENT) fail_write();
  if (replaces) require_regular(old, "write", path_);

  std::string name = target_ + ".partial";
  for (int other = 1; !claim(name); ++other) name = fmt::format("{}.partial{}", target_, other);
  temporary_ = std::move(name);
  // A private file stays private. File systems without modes refuse this, and lose nothing.
  if (replaces) ::fchmod(file_.get(), (old.st_mode & 0777) | S_IRUSR | S_IWUSR);
}

bool AtomicFile::claim(const std::string& name) {
  Descriptor file(::open(name.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  struct stat named{};
  if (!file) {
    const int cause = errno;
    if (::lstat(name.c_str(), &named) == 0) return false;
    errno = cause;
    fail_write();
  }
  // Some cluster file systems have no locks. There a single writer is taken on trust.
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat opened{};
  if (::fstat(file.get(), &opened) != 0) fail_write();
  // The lock's last holder may have renamed this file since it was opened.
  if (::lstat(name.c_str(), &named) != 0 || named.st_ino != opened.st_ino) return false;
  if (!S_ISREG(opened.st_mode) || opened.st_nlink > 1) return false;
  if (::ftruncate(file.get(), 0) != 0) fail_write();
  file_ = std::move(file);
  return true;
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  // Writing past `ulimit -f` would end the process with SIGXFSZ.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size() > limit.rlim_cur) {
    errno = EFBIG;
    fail_write();
  }
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_write();
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void AtomicFile::commit() {
  while (::fsync(file_.get()) != 0) {
    if (errno != EINTR) fail_write();
  }
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_write();
  temporary_.clear();
  // The new name survives a power cut only once its folder is synced, where that is possible.
  const Descriptor folder(::open((folder_of(target_) + ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder && ::fsync(folder.get()) != 0 && errno == EIO) fail_write();
}

void AtomicFile::fail_write() const {
  if (errno == ENOENT) {
    fail(ErrorKind::Io, "cannot write {}: the folder {} does not exist. Create it first.", path_,
         folder_of(target_));
  }
  fail_errno("write " + path_, ErrorKind::Io);
}

}  // namespace tutti::detail
