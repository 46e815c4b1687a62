#pragma once

#include <optional>
#include <string>

#include <gtest/gtest.h>

#include "tests/backends/bare_job.h"
#include "tests/backends/test_network.h"

namespace tutti::test {

/// For tests that run once on each way between the CPUs of a job. Instantiate with `kPaths`.
class OnEachPath : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (GetParam() != std::string("two_levels")) return;
    if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
    network_.emplace(2);
  }

  /// On two levels, ranks 0 and 1 share a host and the others another. So a fault of rank 1 reaches
  /// one peer through shared memory, and the rest through the network.
  BareJob make_job(int size, InitOptions options = {}) const {
    if (!network_) {
      options.backend = GetParam();
      return BareJob(size, options);
    }
    options.master_address = TestNetwork::ipv4(0);
    options.token = "secret";
    // Two ranks make no two levels: they get a host each.
    const auto place = [this, size](int rank) {
      network_->enter(rank < std::min(2, size - 1) ? 0 : 1);
    };
    return BareJob(size, options, {place, size > 2 ? "shm+tcp" : "tcp"});
  }

 private:
  std::optional<TestNetwork> network_;
};

inline const auto kPaths = testing::Values("shm", "tcp", "two_levels");

}  // namespace tutti::test
