#include "tests/backends/test_network.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <stdexcept>

#include <fmt/core.h>

#include "tests/backends/bare_job.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

int current_namespace() { return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC); }

/// Throws rather than let a test go on in the wrong network.
void require(bool has_worked, const std::string& what) {
  if (!has_worked) throw std::runtime_error("cannot set up the test network: " + what);
}

}  // namespace

bool TestNetwork::is_possible() {
  return Fork([] { _exit(unshare(CLONE_NEWNET) == 0 ? 0 : 1); }).wait().status == 0;
}

TestNetwork::TestNetwork(int hosts) : home_(current_namespace()), bridge_(create_namespace()) {
  run_in(bridge_, "ip link add bridge0 type bridge; ip link set bridge0 up");
  for (int host = 0; host < hosts; ++host) {
    hosts_.push_back(create_namespace());
    run_in(bridge_, fmt::format("ip link add port{0} type veth peer name eth0 netns {1};"
                                "ip link set port{0} master bridge0 up",
                                host, path(host)));
    run_in(hosts_.back(), fmt::format("ip link set lo up; ip address add {}/24 dev eth0;"
                                      "ip address add {}/64 dev eth0 nodad; ip link set eth0 up",
                                      ipv4(host), ipv6(host)));
  }
}

TestNetwork::~TestNetwork() {
  for (const int host : hosts_) close(host);
  close(bridge_);
  close(home_);
}

int TestNetwork::create_namespace() const {
  require(unshare(CLONE_NEWNET) == 0, "unshare");
  const int created = current_namespace();
  require(setns(home_, CLONE_NEWNET) == 0, "setns");
  return created;
}

void TestNetwork::run_in(int name_space, const std::string& script) const {
  require(setns(name_space, CLONE_NEWNET) == 0, "setns");
  const Finished finished = run({"sh", "-ec", script});
  require(setns(home_, CLONE_NEWNET) == 0 && finished.status == 0, finished.err);
}

std::string TestNetwork::path(int host) const {
  return fmt::format("/proc/{}/fd/{}", getpid(), hosts_[host]);
}

void TestNetwork::enter(int host) const {
  require(setns(hosts_[host], CLONE_NEWNET) == 0, "setns");
}

void TestNetwork::cut_link(int host) const {
  run_in(bridge_, fmt::format("ip link set port{} nomaster", host));
}

void TestNetwork::mend_link(int host) const {
  run_in(bridge_, fmt::format("ip link set port{} master bridge0", host));
}

}  // namespace tutti::test
