// Random sequences of collectives against the serial model. A failure is shrunk, and printed with
// its seed. RC_PARAMS="seed=N max_success=M" repeats or widens the search.
#include <algorithm>
#include <cstdlib>
#include <deque>
#include <random>
#include <thread>

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "tests/backends/bare_job.h"
#include "tests/backends/test_network.h"
#include "tests/conformance/trial.h"
#include "tests/support/ranks.h"

namespace tutti::test {

void showValue(const Case& call, std::ostream& out) { out << describe(call); }  // For RapidCheck.

namespace {

rc::Gen<Case> any_case(int size) {
  return rc::gen::exec([size] {
    const auto below = [](int limit) {
      return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, limit));
    };
    Case call;
    call.kind = static_cast<CollectiveKind>(below(static_cast<int>(CollectiveKind::Barrier) + 1));
    call.count = below(1 << below(16));
    call.dtype = static_cast<DType>(below(static_cast<int>(DType::Bool) + 1));
    call.op = static_cast<Op>(below(static_cast<int>(Op::Xor) + 1));
    if (!is_allowed(call.dtype, call.op)) call.op = Op::Sum;
    call.root = below(size);
    call.memory = static_cast<Memory>(std::max(0, below(6) - 3));
    call.in_place = below(2) == 1;
    call.seed = below(1 << 30);
    return call;
  });
}

/// Each rank decides for itself when to dawdle, what to make async, and when to wait.
void play(const Communicator& world, const std::vector<Case>& calls) {
  std::deque<Trial> trials;
  for (Case call : calls) {
    std::mt19937 random(call.seed + world.rank());
    if (random() % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 8000));
    call.is_async = random() % 2 == 0;
    trials.emplace_back(world, call);
    if (random() % 3 == 0) trials[random() % trials.size()].check();
  }
  for (Trial& trial : trials) trial.check();
}

void calls_match_the_model() {
  const int size = *rc::gen::element(2, 3, 4, 5, 7);
  const std::string backend = *rc::gen::element<std::string>("shm", "tcp");
  setenv("TUTTI_CHUNK_BYTES", *rc::gen::element<const char*>("", "192", "4096"), 1);
  const auto calls = *rc::gen::container<std::vector<Case>>(any_case(size));
  on_ranks(size, [&](Communicator& world) { play(world, calls); }, {.backend = backend});
}

/// Some ranks share a host and some do not. They lie anywhere, or in runs.
void calls_match_the_model_on_hosts(const TestNetwork& network, int host_count) {
  const int size = *rc::gen::element(3, 4, 5, 6, 8);
  auto hosts = *rc::gen::container<std::vector<int>>(
      size, rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, host_count)));
  hosts[0] = (hosts[1] + 1) % host_count;
  hosts[2] = hosts[1];
  if (*rc::gen::arbitrary<bool>()) std::ranges::sort(hosts);
  setenv("TUTTI_CHUNK_BYTES", *rc::gen::element<const char*>("", "192", "4096"), 1);
  InitOptions options{.master_address = TestNetwork::ipv4(hosts[0]), .token = "secret"};
  options.reproducible = *rc::gen::arbitrary<bool>();
  const auto calls = *rc::gen::container<std::vector<Case>>(any_case(size));

  BareJob job(size, options, {[&](int rank) { network.enter(hosts[rank]); }, "shm+tcp"});
  job.start_all([&](Communicator& world) { play(world, calls); });
  for (int rank = 0; rank < size; ++rank) {
    const Outcome outcome = job[rank].wait();
    if (outcome.status != 0) RC_FAIL(outcome.error ? outcome.error->what() : outcome.log);
  }
}

/// In a process of its own, because RapidCheck reads its variable only once.
void search_from(std::uint64_t seed, const std::function<void()>& property = calls_match_the_model,
                 int jobs = 60) {
  Fork([&] {
    setenv("RC_PARAMS", fmt::format("seed={} max_success={} max_size=30", seed, jobs).c_str(), 0);
    EXPECT_TRUE(rc::check([&] { property(); }));
  }).expect_success();
}

class Property : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(, Property, testing::Range(1, 4));

TEST_P(Property, RandomSequencesMatchTheModel) { search_from(GetParam()); }

TEST(FreshSeed, RandomSequencesMatchTheModel) { search_from(std::random_device()()); }

TEST(FreshSeed, RandomSequencesMatchTheModelOnAnyPlacement) {
  if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
  constexpr int kHosts = 4;
  const TestNetwork network(kHosts);
  search_from(std::random_device()(), [&] { calls_match_the_model_on_hosts(network, kHosts); }, 30);
}

}  // namespace
}  // namespace tutti::test
