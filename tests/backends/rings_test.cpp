// The rings of a large group on one host, with all ranks in one process.
#include "backends/shm/rings.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <deque>

#include <gtest/gtest.h>

#include "core/base/arithmetic.h"

namespace tutti::test {
namespace {

using detail::Rings;

TEST(Rings, TakeNoMoreMemoryForEachRankAsTheGroupGrows) {
  for (const int size : {2, 64, 65, 256, 1024}) EXPECT_LE(Rings::bytes_per_rank(size), 9U << 17);
}

TEST(Rings, OfALargeGroupTakeMemoryOnceUsedAndDoNotOverlap) {
  constexpr int kSize = 65;
  const std::size_t sparse_bytes = Rings::sparse_bytes_per_rank(kSize);
  const auto part_bytes = detail::round_up<std::size_t>(Rings::bytes_per_rank(kSize) + sparse_bytes,
                                                        sysconf(_SC_PAGESIZE));
  const detail::Descriptor file(memfd_create("rings", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(file.get(), static_cast<off_t>(kSize * part_bytes)), 0);
  std::deque<Rings> ranks;
  for (int rank = 0; rank < kSize; ++rank) {
    ranks.emplace_back(std::make_shared<detail::Segment>(detail::Descriptor(dup(file.get())),
                                                         part_bytes, sparse_bytes, kSize, rank),
                       rank, kSize);
  }
  struct stat status{};
  ASSERT_EQ(fstat(file.get(), &status), 0);
  // Huge pages fill the gaps.
  if (status.st_blksize == sysconf(_SC_PAGESIZE)) {
    EXPECT_LT(static_cast<std::size_t>(status.st_blocks) * 512, kSize * part_bytes * 2 / 3);
  }

  // Every ring into these ranks is filled before any is read.
  const auto for_each_ring = [](const auto& visit) {
    for (const int to : {0, 1, kSize - 1}) {
      for (int from = 0; from < kSize; ++from) {
        if (from == to) continue;
        const auto mark = static_cast<std::byte>(from + 3 * to);
        visit(from, to, Lane::Collective, std::vector(4 << 10, mark));
        visit(from, to, Lane::PointToPoint, std::vector(8 << 10, ~mark));
      }
    }
  };
  for_each_ring([&](int from, int to, Lane lane, const std::vector<std::byte>& bytes) {
    std::span rest(bytes);
    while (const std::size_t moved = ranks[from].send(to, lane, rest)) rest = rest.subspan(moved);
    EXPECT_TRUE(rest.empty()) << from << " to " << to;
  });
  for_each_ring([&](int from, int to, Lane lane, const std::vector<std::byte>& expected) {
    std::vector<std::byte> bytes(expected.size());
    std::span rest(bytes);
    while (const std::size_t moved = ranks[to].receive(from, lane, rest))
      rest = rest.subspan(moved);
    EXPECT_TRUE(bytes == expected) << from << " to " << to;
  });
}

}  // namespace
}  // namespace tutti::test
