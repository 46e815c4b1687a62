// A relay through which all traffic between two hosts of a test network passes.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tests/backends/bare_job.h"
#include "tests/backends/test_network.h"
#include "tests/support/scratch.h"

namespace tutti::test {

/// It takes every call between hosts 0 and 1 on these ports, records the bytes and passes them on.
class Relay {
 public:
  static constexpr int kMasterPort = 7000;
  static constexpr int kLastPort = 7008;
  /// For `TUTTI_PORTS`.
  static constexpr const char* kOtherPorts = "7001-7008";

  /// May change each piece that the relay has read. It runs in the relay's process, on any thread.
  using Alter = std::function<void(std::span<char>)>;

  /// Once for a network of four hosts: leaves hosts 0 and 1 no way to each other but the relay.
  static void divert(const TestNetwork& network);

  explicit Relay(const TestNetwork& network, const Alter& alter = {});

  /// What has passed so far, for each direction of each connection.
  std::vector<std::string> recordings() const;

 private:
  Scratch folder_;
  Shared<bool> is_listening_;
  Fork process_;
};

}  // namespace tutti::test
