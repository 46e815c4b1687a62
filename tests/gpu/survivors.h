// Running ranks on NCCL whose job is expected to fail.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include <gtest/gtest.h>

#include "tests/support/ranks.h"

namespace tutti::test {

/// Counts across forked ranks, whose own verdicts are lost when the job fails.
class Tally {
 public:
  Tally() = default;
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() { munmap(count_, sizeof *count_); }

  void add_if_passing() const { *count_ += testing::Test::HasFailure() ? 0 : 1; }
  int count() const { return *count_; }

 private:
  std::atomic<int>* count_ =
      new (mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          std::atomic<int>(0);
};

/// Expects `survivors` of the ranks to get through `body`, however the job as a whole ends.
inline void expect_survivors(int size, int survivors,
                             const std::function<void(Communicator&)>& body,
                             std::optional<Seconds> timeout = {}) {
  const Tally tally;
  std::string ending;
  try {
    on_ranks(size,
             [&](Communicator& world) {
               body(world);
               tally.add_if_passing();
             },
             {.backend = "nccl", .timeout = timeout});
  } catch (const Error& error) {
    ending = error.what();
  }
  EXPECT_EQ(tally.count(), survivors) << ending;
}

}  // namespace tutti::test
