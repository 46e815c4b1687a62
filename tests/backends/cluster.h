// Starting the probe as a scheduler would: by variables, and on hosts of the test's own.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "tests/backends/test_network.h"
#include "tests/support/launch.h"

namespace tutti::test {

std::string probe_path();
/// `changes` win.
Variables merged(Variables variables, const Variables& changes);

/// Each of `processes` must print that it is a rank of one job of `size`, with the right sum.
void expect_one_job(std::deque<Process>& processes, int size);
void expect_alone(const Finished& finished, const testing::Matcher<std::string>& errors);
void expect_refusal(const Finished& finished, const std::string& words);
/// Waits until a process that is still running has said this.
void expect_warning(const Process& process, const std::string& words);

/// Three hosts. No name server can be reached from them.
class Cluster : public testing::Test {
 protected:
  void SetUp() override;
  /// `command`, to be run on that host.
  Words on(int host, Words command = {probe_path()}) const;

  std::optional<TestNetwork> network;
};

}  // namespace tutti::test
