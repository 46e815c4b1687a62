// Saving on disks and mounts that cannot do all that an ordinary one does.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include <tutti/checkpoint.h>

#include "tests/support/errors.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"

// A rank that sets these behaves as on an object-store mount. Files without a name, which such a
// mount does not have, stand for the local disk.
static bool mount_lacks_seek = false;
static bool mount_lacks_rename = false;

extern "C" ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  struct stat status{};
  if (mount_lacks_seek && ::fstat(file, &status) == 0 && status.st_nlink > 0 &&
      offset != status.st_size) {
    errno = ESPIPE;
    return -1;
  }
  return ::syscall(SYS_pwrite64, file, bytes, size, offset);
}

extern "C" int rename(const char* from, const char* to) noexcept {
  if (!mount_lacks_rename) return ::renameat(AT_FDCWD, from, AT_FDCWD, to);
  errno = ENOSYS;
  return -1;
}

namespace tutti::test {
namespace {

class Mounts : public ::testing::Test {
 protected:
  void TearDown() override {
    if (!mounted_.empty()) ::umount2(mounted_.c_str(), MNT_DETACH);
  }

  /// The mount exists only in this process's own namespace. False without root.
  bool mount(const std::string& source, const std::string& target, const char* type,
             unsigned long flags, const char* options) {
    mounted_ = target;
    return ::unshare(CLONE_NEWNS) == 0 && ::mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0 &&
           ::mount(source.c_str(), target.c_str(), type, flags, options) == 0;
  }

  /// Its types lie in the file in another order than they are written.
  Checkpoint checkpoint_of(const Communicator& world, std::size_t floats) {
    weights_.resize(floats);
    std::iota(weights_.begin(), weights_.end(), 0.0F);
    Checkpoint checkpoint(world);
    checkpoint.add("weights", weights_);
    checkpoint.add("step", step_);
    return checkpoint;
  }

  /// Expects the check, and the save that it stands for, to fail on all ranks and leave the file.
  void expect_refusal(const Checkpoint& checkpoint, std::string_view cause) const {
    const std::string before = read_file(path);
    expect_error(ErrorKind::Io, {path, cause}, [&] { checkpoint.check_writable(path); });
    expect_error(ErrorKind::Io, {path, cause}, [&] { checkpoint.save(path); });
    EXPECT_TRUE(read_file(path) == before);
  }

  void expect_no_leftovers() const { EXPECT_EQ(scratch.names(), std::vector<std::string>{"a"}); }

  const Scratch scratch;
  const std::string path = scratch.path("a");

 private:
  std::string mounted_;
  std::vector<float> weights_;
  std::int64_t step_ = 7;
};

TEST_F(Mounts, TheCheckWantsRoomForTheWholeFileBesideTheOldOne) {
  if (!mount("tmpfs", scratch.path(), "tmpfs", 0, "size=1m")) GTEST_SKIP() << "mounting needs root";
  on_ranks(2, [&](Communicator& world) {
    const Checkpoint checkpoint = checkpoint_of(world, 150'000);
    checkpoint.check_writable(path);
    checkpoint.save(path);
    expect_refusal(checkpoint, "No space left");
    checkpoint_of(world, 50'000).check_writable(path);
  });
  expect_no_leftovers();
}

TEST_F(Mounts, ALeftoverGivesWayOnAFullDisk) {
  if (!mount("tmpfs", scratch.path(), "tmpfs", 0, "size=1m")) GTEST_SKIP() << "mounting needs root";
  scratch.write("a.partial2", std::string(900'000, 'x'));
  on_ranks(1, [&](Communicator& world) { checkpoint_of(world, 150'000).save(path); });
  expect_no_leftovers();
}

TEST_F(Mounts, TheCheckKnowsTheLimitOnFileSize) {
  scratch.write("a", "old");
  on_ranks(2, [&](Communicator& world) {
    const rlimit limit = {.rlim_cur = 300'000, .rlim_max = 300'000};
    ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &limit), 0);
    expect_refusal(checkpoint_of(world, 100'000), "File too large");
  });
  expect_no_leftovers();
}

TEST_F(Mounts, ABindMountedFileIsRefused) {
  const Scratch outside;
  if (!mount(outside.write("real", "old"), scratch.write("a", ""), "", MS_BIND, nullptr)) {
    GTEST_SKIP() << "mounting needs root";
  }
  on_ranks(2, [&](Communicator& world) {
    expect_refusal(checkpoint_of(world, 10), "Mount its folder");
  });
  expect_no_leftovers();
}

TEST_F(Mounts, AnotherUsersFileInAStickyFolderIsRefused) {
  if (::geteuid() != 0) GTEST_SKIP() << "becoming another user needs root";
  ASSERT_EQ(::chmod(scratch.write("a", "old").c_str(), 0666), 0);
  ASSERT_EQ(::chmod(scratch.path().c_str(), 01777), 0);
  on_ranks(1, [&](Communicator& world) {
    constexpr uid_t kNobody = 65534;
    ASSERT_EQ(::seteuid(kNobody), 0);
    expect_refusal(checkpoint_of(world, 10), "another user's");
    ASSERT_EQ(::seteuid(0), 0);
  });
  expect_no_leftovers();
}

TEST_F(Mounts, OneWithoutRenameIsRefused) {
  scratch.write("a", "old");
  on_ranks(2, [&](Communicator& world) {
    mount_lacks_rename = true;
    expect_refusal(checkpoint_of(world, 10), "allows renames");
  });
  expect_no_leftovers();
}

TEST_F(Mounts, OneWithoutSeekGetsTheSameBytesThroughTheLocalDisk) {
  const Scratch local;
  ASSERT_EQ(::chmod(scratch.write("a", "old").c_str(), 0600), 0);
  on_ranks(2, [&](Communicator& world) {
    const Checkpoint checkpoint = checkpoint_of(world, 600'000);
    checkpoint.save(local.path("expected"));
    mount_lacks_seek = true;
    ::setenv("TMPDIR", local.path("absent").c_str(), 1);
    expect_refusal(checkpoint, "Set TMPDIR");
    ::setenv("TMPDIR", local.path().c_str(), 1);
    checkpoint.check_writable(path);
    EXPECT_EQ(read_file(path), "old");
    checkpoint.save(path);
  });
  EXPECT_TRUE(read_file(path) == read_file(local.path("expected")));
  struct stat status{};
  ASSERT_EQ(::stat(path.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600U);
  EXPECT_EQ(local.names(), std::vector<std::string>{"expected"});
  expect_no_leftovers();
}

}  // namespace
}  // namespace tutti::test
