#include "backends/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/fail.h"

namespace tutti::detail {
namespace {

/// Going past this limit raises SIGXFSZ, even in a file that lives in memory.
void check_file_size_limit(std::size_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    fail(ErrorKind::Unavailable, "{} bytes exceed its limit on file sizes (`ulimit -f`)", bytes);
  }
}

Descriptor create_file(std::size_t bytes) {
  check_file_size_limit(bytes);
  Descriptor file(memfd_create("tutti", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    fail_errno("create a file in memory");
  }
  return file;
}

/// In steps, because a signal undoes the step that it interrupts.
void reserve_in(int file, std::size_t offset, std::size_t bytes) {
  constexpr std::size_t kStep = 256 << 10;
  check_file_size_limit(offset + bytes);
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t step = std::min(kStep, bytes - done);
    if (fallocate(file, 0, static_cast<off_t>(offset + done), static_cast<off_t>(step)) == 0) {
      done += step;
    } else if (errno != EINTR) {
      fail_errno(fmt::format("reserve {} bytes", bytes));
    }
  }
}

/// What went wrong in `action`, or nothing.
std::string trouble_in(const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const Error& error) {
    return cause_of(error);
  }
}

void throw_if_any(const std::vector<std::string>& troubles, const RankMap& group) {
  for (int rank = 0; rank < group.size(); ++rank) {
    if (troubles[rank].empty()) continue;
    throw NoSharedMemory(
        ErrorKind::Unavailable,
        fmt::format("rank {} cannot have shared memory: {}", group.members[rank], troubles[rank]),
        {group.members[rank]});
  }
}

}  // namespace

Segment::Segment(Descriptor file, std::size_t part_bytes, std::size_t sparse_bytes, int parts,
                 int own)
    : part_bytes_(part_bytes), parts_(parts), own_(own) {
  reserve_in(file.get(), own * part_bytes, part_bytes - sparse_bytes);
  void* memory =
      mmap(nullptr, parts * part_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) fail_errno(fmt::format("map {} bytes", parts * part_bytes));
  base_ = static_cast<std::byte*>(memory);
  if (sparse_bytes > 0) file_ = std::move(file);
}

void Segment::reserve(std::span<const std::byte> sparse) const {
  reserve_in(file_.get(), sparse.data() - base_, sparse.size());
}

Segment::~Segment() { munmap(base_, parts_ * part_bytes_); }

/// In steps, so that it takes little more address space than the process has already.
bool Segment::make_private(std::span<const std::byte> bytes) const {
  constexpr std::size_t kStep = 4 << 20;
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t offset = bytes.data() - base_;
  const std::size_t end = round_up(offset + bytes.size(), page);
  for (std::size_t first = offset / page * page; first < end; first += kStep) {
    const std::size_t size = std::min(kStep, end - first);
    void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) return false;
    madvise(copy, size, MADV_HUGEPAGE);
    std::memcpy(copy, base_ + first, size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, base_ + first) == MAP_FAILED) {
      munmap(copy, size);
      return false;
    }
  }
  return true;
}

SegmentSource::SegmentSource(const SetUp& set_up)
    : group_(set_up.rank_map), all_gather_(set_up.all_gather), neighbours_{group_.id, 0, {}} {
  int first = -1;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (!set_up.is_on_my_host(rank)) continue;
    if (first < 0) first = rank;
    if (rank == group_.rank) neighbours_.rank = neighbours_.size();
    neighbours_.members.push_back(group_.members[rank]);
  }
  links_ = connect_mesh(set_up, {.prefers_unix = true, .includes = [&](int peer) {
                                   return set_up.is_on_my_host(peer) &&
                                          (peer == first || group_.rank == first);
                                 }});
  std::erase_if(links_, [](const Link& link) { return !link; });
}

std::shared_ptr<Segment> SegmentSource::create(std::size_t part_bytes, std::size_t sparse_bytes) {
  part_bytes = round_up(part_bytes + sparse_bytes, sysconf(_SC_PAGESIZE));
  const bool is_first = neighbours_.rank == 0;
  Descriptor file;
  const std::vector<std::string> troubles = all_gather_(trouble_in([&] {
    if (!is_first) return;
    file = create_file(part_bytes * neighbours_.size());
    for (const Link& link : links_) link.send_file(file);
  }));
  // It has arrived by now. Take it even if another host has failed, or it would pass for the next.
  if (!is_first) file = links_.front().receive_file();
  throw_if_any(troubles, group_);

  std::shared_ptr<Segment> segment;
  throw_if_any(all_gather_(trouble_in([&] {
                 if (!file)
                   fail(ErrorKind::Unavailable, "the file was not handed over; check `ulimit -n`");
                 segment = std::make_shared<Segment>(std::move(file), part_bytes, sparse_bytes,
                                                     neighbours_.size(), neighbours_.rank);
               })),
               group_);
  return segment;
}

}  // namespace tutti::detail
