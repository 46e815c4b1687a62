#include "core/base/atomic_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <vector>

#include <climits>

#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/file.h"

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

/// Whether `name` still leads to `file`, and to nothing else that someone may want. The last holder
/// of its lock may have renamed it since it was opened.
bool is_only_name(const std::string& name, const Descriptor& file) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.get(), &opened) == 0 && ::lstat(name.c_str(), &named) == 0 &&
         named.st_ino == opened.st_ino && S_ISREG(opened.st_mode) && opened.st_nlink <= 1;
}

/// Removes what other writers left: `stem`, with or without a number, where it can be locked or
/// that number is below `first`.
void remove_leftovers(const std::string& stem, std::uint64_t first) {
  const std::string folder = folder_of(stem);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir((folder + ".").c_str()), ::closedir);
  if (!listing) return;
  while (const dirent* entry = ::readdir(listing.get())) {
    const std::string name = folder + entry->d_name;
    if (!name.starts_with(stem) || name.find_first_not_of("0123456789", stem.size()) != name.npos) {
      continue;
    }
    const Descriptor file(::open(name.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    const bool is_outdated = std::strtoull(name.c_str() + stem.size(), nullptr, 10) < first;
    if (file && (is_outdated || ::flock(file.get(), LOCK_EX | LOCK_NB) == 0) &&
        is_only_name(name, file)) {
      ::unlink(name.c_str());
    }
  }
}

// These two return false with the cause in `errno`.

bool write_at(const Descriptor& file, std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file.get(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return false;
    bytes = bytes.subspan(written);
    offset += written;
  }
  return true;
}

/// Reserving the room also tests quotas. Where that cannot be done, the free space must do.
bool has_room(const Descriptor& file, std::uint64_t size) {
  if (::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, size) == 0) return true;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) return false;
  struct statvfs disk{};
  if (::fstatvfs(file.get(), &disk) != 0 || disk.f_blocks == 0) return true;
  errno = ENOSPC;
  return size <= disk.f_bavail * disk.f_frsize;
}

std::string spool_folder() { return env_text("TMPDIR").value_or("/tmp"); }

}  // namespace

AtomicFile::AtomicFile(std::string path, int generation)
    : path_(std::move(path)), generation_(generation), target_(follow_links(path_)) {
  if (path_.empty()) refuse("cannot write a file with an empty name");
  struct stat old{};
  const bool replaces = ::stat(target_.c_str(), &old) == 0;
  if (!replaces && errno != ENOENT) fail_write();
  if (replaces) {
    require_regular(old.st_mode, "write", path_);
    check_replaceable();
  }

  const std::string stem = target_ + ".partial";
  std::uint64_t number = std::uint64_t{1000} * generation;
  remove_leftovers(stem, number);
  std::string name = number == 0 ? stem : stem + std::to_string(number);
  while (!claim(name)) name = stem + std::to_string(++number);
  temporary_ = std::move(name);
  // A private file stays private. File systems without modes refuse this, and lose nothing.
  if (replaces) ::fchmod(file_.get(), (old.st_mode & 0777) | S_IRUSR | S_IWUSR);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

/// Trying a rename over the old file would destroy it, so the reasons for one to fail are looked
/// up.
void AtomicFile::check_replaceable() const {
  struct statx old{};
  struct stat folder{};
  if (::statx(AT_FDCWD, target_.c_str(), 0, STATX_UID, &old) != 0 ||
      ::stat((folder_of(target_) + ".").c_str(), &folder) != 0) {
    return;
  }
  const auto refuse_because = [&](std::string_view cause) {
    fail(ErrorKind::Io, "cannot write {}: {}", path_, cause);
  };
  if ((old.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
    refuse_because(
        "it is a bind-mounted file, which cannot be replaced. Mount its folder instead.");
  }
  if ((old.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND)) != 0) {
    refuse_because("it is immutable or append-only. Use another name, or see chattr(1).");
  }
  const uid_t user = ::geteuid();
  if ((folder.st_mode & S_ISVTX) != 0 && user != 0 && user != old.stx_uid &&
      user != folder.st_uid) {
    refuse_because("it is another user's, in a folder with the sticky bit. Use another name.");
  }
}

bool AtomicFile::claim(const std::string& name) {
  Descriptor file(::open(name.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  if (!file) {
    const int cause = errno;
    if (struct stat named{}; ::lstat(name.c_str(), &named) == 0) return false;
    errno = cause;
    fail_write();
  }
  // Some cluster file systems have no locks. There a single writer is taken on trust.
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat opened{};
  if (::fstat(file.get(), &opened) != 0) fail_write();
  if (!is_only_name(name, file)) return false;
  if (opened.st_size > 0 && ::ftruncate(file.get(), 0) != 0) fail_write();
  file_ = std::move(file);
  return true;
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  check_size_limit(offset + bytes.size());
  if (!spool_ && !write_at(file_, offset, bytes)) {
    const bool cannot_seek = errno == ESPIPE || errno == EINVAL || errno == EOPNOTSUPP;
    if (!is_empty_ || offset == 0 || !cannot_seek) fail_write();
    open_spool();
  }
  if (spool_ && !write_at(spool_, offset, bytes)) fail_spool();
  is_empty_ = false;
}

/// Writing past `ulimit -f` would end the process with SIGXFSZ.
void AtomicFile::check_size_limit(std::uint64_t size) const {
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    errno = EFBIG;
    fail_write();
  }
}

void AtomicFile::open_spool() {
  std::string name = spool_folder() + "/tutti-XXXXXX";
  Descriptor spool(::mkostemp(name.data(), O_CLOEXEC));
  if (!spool) fail_spool();
  ::unlink(name.c_str());
  spool_ = std::move(spool);
}

void AtomicFile::copy_spool() {
  std::vector<std::byte> buffer(std::size_t{1} << 20);
  for (std::uint64_t offset = 0;;) {
    const ssize_t got = ::pread(spool_.get(), buffer.data(), buffer.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_spool();
    if (got == 0) return;
    if (!write_at(file_, offset, std::span(buffer).first(got))) fail_write();
    offset += got;
  }
}

void AtomicFile::sync() {
  if (spool_) copy_spool();
  while (::fsync(file_.get()) != 0) {
    if (errno != EINTR) fail_write();
  }
  // Some mounts upload a file, and report its errors, only on a close. Closing a copy keeps the
  // lock.
  const int copy = ::fcntl(file_.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (copy < 0 || (::close(copy) != 0 && errno != EINTR)) fail_write();
}

void AtomicFile::rename_to(const std::string& name) {
  if (::rename(temporary_.c_str(), name.c_str()) != 0) {
    fail(ErrorKind::Io,
         "cannot write {}: renaming a file into its place failed: {}. Save in a folder that allows "
         "renames, and copy the file from there.",
         path_, std::generic_category().message(errno));
  }
  temporary_.clear();
}

void AtomicFile::commit() {
  sync();
  rename_to(target_);
  // The new name survives a power cut only once its folder is synced, where that is possible.
  const Descriptor folder(::open((folder_of(target_) + ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder && ::fsync(folder.get()) != 0 && errno == EIO) fail_write();
}

void AtomicFile::rehearse(std::uint64_t size) {
  constexpr std::array<std::byte, 1> kByte = {};
  check_size_limit(size);
  write(1, kByte);
  write(0, kByte);
  if (spool_ && !has_room(spool_, size)) fail_spool();
  sync();

  AtomicFile stand_in(path_, generation_);
  stand_in.write(0, kByte);
  stand_in.sync();
  rename_to(stand_in.temporary_);
  stand_in.file_ = {};  // Frees its block.
  if (!has_room(file_, size)) {
    fail(ErrorKind::Io, "cannot write {}, which takes {} bytes: {}. Make room, or save elsewhere.",
         path_, size, std::generic_category().message(errno));
  }
}

void AtomicFile::fail_write() const {
  if (errno == ENOENT) {
    fail(ErrorKind::Io, "cannot write {}: the folder {} does not exist. Create it first.", path_,
         folder_of(target_));
  }
  fail_errno("write " + path_, ErrorKind::Io);
}

void AtomicFile::fail_spool() const {
  const std::string cause = std::generic_category().message(errno);
  fail(ErrorKind::Io,
       "cannot write {}: its mount allows no seeks, and putting the file together in {} failed: "
       "{}. Set TMPDIR to a local folder with room for it.",
       path_, spool_folder(), cause);
}

}  // namespace tutti::detail
