// Running a test's body on several real processes.
#pragma once

#include <functional>
#include <stdexcept>

#include <gtest/gtest.h>

#include <tutti/comm.h>

namespace tutti::test {

/// Runs `body` on `size` forked ranks. A failed expectation on any of them fails the test.
inline void on_ranks(int size, const std::function<void(Communicator&)>& body,
                     InitOptions options = {}) {
  if (!options.timeout) options.timeout = Seconds(60);
  spawn(
      size,
      [&](Communicator& world) {
        EXPECT_EQ(world.size(), size);
        body(world);
        if (::testing::Test::HasFailure()) throw std::runtime_error("an expectation failed");
      },
      options);
}

}  // namespace tutti::test
