#pragma once

#include <string>
#include <vector>

namespace tutti::test {

/// Hosts that are network namespaces, joined by a bridge in yet another one. Nothing of it is
/// connected to the machine's own network, and it vanishes with the test. Needs root.
class TestNetwork {
 public:
  static bool is_possible();

  explicit TestNetwork(int hosts);
  TestNetwork(const TestNetwork&) = delete;
  TestNetwork& operator=(const TestNetwork&) = delete;
  ~TestNetwork();

  /// Each host has these on its interface "eth0".
  static std::string ipv4(int host) { return "10.77.0." + std::to_string(host + 1); }
  static std::string ipv6(int host) { return "fd77::" + std::to_string(host + 1); }
  /// For `nsenter --net=`.
  std::string path(int host) const;

  /// Moves the calling thread there.
  void enter(int host) const;
  void run_on(int host, const std::string& script) const { run_in(hosts_[host], script); }
  void cut_link(int host) const;
  void mend_link(int host) const;

 private:
  int create_namespace() const;
  void run_in(int name_space, const std::string& script) const;

  int home_;
  int bridge_;
  std::vector<int> hosts_;
};

}  // namespace tutti::test
