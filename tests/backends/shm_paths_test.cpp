// Calls on both sides of each size at which `shm` takes another path.
#include <deque>
#include <vector>

#include <gtest/gtest.h>

#include "tests/conformance/trial.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

// The calls are queued, so that each follows the last at once, in the slots that it has just left.
TEST(ShmPaths, FollowEachOtherAtAnySize) {
  using enum CollectiveKind;
  for (const int size : {2, 4}) {
    const auto body = [](Communicator& world) {
      for (std::size_t count = 1 << 10; count <= 1 << 17; count *= 2) {
        std::deque<Trial> trials;
        for (const CollectiveKind kind : {AllReduce, Broadcast, ReduceScatter, AllGather, Reduce}) {
          for (const std::size_t more : {0, 1}) {
            const std::size_t seed = trials.size() + count / 3;
            trials.emplace_back(world, Case{.kind = kind,
                                            .count = count + more,
                                            .root = static_cast<int>(seed / 2 % 2),
                                            .is_async = true,
                                            .in_place = seed % 3 == 0,
                                            .seed = seed});
          }
        }
        for (Trial& trial : trials) trial.check();
      }
    };
    on_ranks(size, body, {.backend = "shm"});
  }
}

// A rank with ordinary memory posts its first chunk before it knows what memory the others have.
TEST(ShmPaths, ChunksMeetAllocatedBuffers) {
  for (const int size : {2, 3}) {
    const auto body = [](Communicator& world) {
      for (const CollectiveKind kind : {CollectiveKind::AllReduce, CollectiveKind::ReduceScatter}) {
        for (const Memory memory : {Memory::AllocatedOnEvenRanks, Memory::Ordinary}) {
          Trial(world, {.kind = kind, .count = 100'003, .memory = memory, .seed = 1}).check();
        }
      }
    };
    on_ranks(size, body, {.backend = "shm"});
  }
}

// A pair trades its slots, so a fast rank writes where the slow one has just posted.
TEST(ShmPaths, APairNeverSeesAnotherCallsData) {
  const auto body = [](Communicator& world) {
    for (int call = 0; call < 20'000; ++call) {
      std::vector<int> data(call % 500 == 0 ? 70'000 : 1 + call % 67, call * (world.rank() + 1));
      world.all_reduce(data);
      ASSERT_EQ(data, std::vector<int>(data.size(), 3 * call));
    }
  };
  on_ranks(2, body, {.backend = "shm"});
}

}  // namespace
}  // namespace tutti::test
