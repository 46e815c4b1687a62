// Random calls, with a fault at a random moment. Every survivor must end with right results, and
// with the error that names the victim.
//
// Each job has a seed, which a failure prints. TUTTI_CHAOS_SEED sets the first one, and
// TUTTI_CHAOS_JOBS how many follow. The seed fixes the plan; the scheduler still has its say.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <random>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "core/base/environment.h"
#include "tests/backends/bare_job.h"
#include "tests/backends/test_network.h"
#include "tests/conformance/trial.h"

namespace tutti::test {
namespace {

constexpr int kChaosHosts = 3;

enum class Fault { None, Kill, Freeze, Exit, Mismatch };
constexpr std::array kFaultNames = {"no fault", "kill", "freeze", "exit", "mismatch"};

struct Step {
  enum class Kind {
    Collective,
    /// Each rank sends to the one `distance` further on.
    Shift,
    /// Goes on in a new group, whose links in a large job have yet to be opened.
    Regroup,
  };

  Kind kind = Kind::Collective;
  Case call;
  int distance = 1;
};

class Plan {
 public:
  explicit Plan(std::uint64_t seed)
      : fault(static_cast<Fault>(seed % kFaultNames.size())), random_(seed) {
    // A job of over 8 ranks relays its control messages, and opens links as it needs them.
    size = std::array{3, 5, 9, 10, 13}[below(5)];
    for (int rank = 0; rank < size; ++rank)
      hosts.push_back(rank < 3 ? rank / 2 : below(kChaosHosts));
    chunk_bytes = std::array{"", "4096"}[below(2)];
    is_encrypted = below(4) == 0;
    victim = below(size);
    steps.resize(2 + below(10));
    for (Step& step : steps) step = any_step();
    fault_step = below(static_cast<int>(steps.size()));
    if (fault_step > 0 && below(2) == 0) steps[fault_step - 1].kind = Step::Kind::Regroup;
    if (fault == Fault::Mismatch) steps[fault_step].kind = Step::Kind::Collective;
    delay_us = 1 + below(1 << below(14));
  }

  Fault fault;
  int size;
  std::vector<int> hosts;
  const char* chunk_bytes;
  bool is_encrypted;
  std::vector<Step> steps;
  int victim;
  int fault_step;
  /// From the start of that step until a kill or freeze.
  int delay_us;

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  Step any_step() {
    Step step{static_cast<Step::Kind>(std::max(0, below(7) - 4)), {}, 1 + below(size - 1)};
    Case& call = step.call;
    call.kind = static_cast<CollectiveKind>(below(static_cast<int>(CollectiveKind::Barrier) + 1));
    call.count = below(1 << below(13));
    call.dtype = static_cast<DType>(below(static_cast<int>(DType::Bool) + 1));
    call.op = static_cast<Op>(below(static_cast<int>(Op::Xor) + 1));
    if (!is_allowed(call.dtype, call.op)) call.op = Op::Sum;
    call.root = below(size);
    call.memory = below(4) == 0 ? Memory::Allocated : Memory::Ordinary;
    call.is_async = below(2) == 0;
    call.seed = below(1 << 30);
    return step;
  }

  std::mt19937_64 random_;
};

void signal_self_after(int signal, int microseconds) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal;
  timer_t timer{};
  const itimerspec once{{}, {0, 1000L * microseconds}};
  ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  ASSERT_EQ(timer_settime(timer, 0, &once, nullptr), 0);
}

void commit_fault(const Plan& plan, const Communicator& group) {
  if (plan.fault == Fault::Kill) signal_self_after(SIGKILL, plan.delay_us);
  if (plan.fault == Fault::Freeze) signal_self_after(SIGSTOP, plan.delay_us);
  if (plan.fault == Fault::Exit) std::exit(testing::Test::HasFailure() ? 1 : 0);
  if (plan.fault == Fault::Mismatch) group.barrier({.tag = 99});
}

void shift(const Communicator& group, const Step& step) {
  const int from = (group.rank() + group.size() - step.distance) % group.size();
  const std::vector<int> sent(1 + step.call.count, group.rank());
  std::vector<int> received(sent.size(), -1);
  Work sending = group.send_async(sent, (group.rank() + step.distance) % group.size());
  group.receive(received, from);
  sending.wait();
  EXPECT_EQ(received, std::vector(sent.size(), from));
}

void play_out(const Plan& plan, const Communicator& world) {
  const bool is_victim = world.rank() == plan.victim;
  Communicator group = world;
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    if (is_victim && index == plan.fault_step) commit_fault(plan, group);
    if (step.kind == Step::Kind::Collective) Trial(group, step.call).check();
    if (step.kind == Step::Kind::Shift) shift(group, step);
    if (step.kind == Step::Kind::Regroup) group = group.split(0);
  }
  while (is_victim && plan.fault != Fault::None) pause();  // For a signal that has yet to come.
  group.barrier();
}

void run_chaos(const Plan& plan, const std::string& path,
               const std::optional<TestNetwork>& network) {
  InitOptions options{.token = std::string(32, 's'), .encrypt = plan.is_encrypted};
  if (plan.fault == Fault::Freeze) options.heartbeat_timeout = Seconds(1);
  Placement placement;
  if (network) {
    options.master_address = TestNetwork::ipv4(0);
    placement = {[&](int rank) { network->enter(plan.hosts[rank]); }, "shm+tcp"};
  } else {
    options.backend = path;
  }
  BareJob job(plan.size, options, placement);
  job.start_all([&](Communicator& world) { play_out(plan, world); },
                [&](InitOptions&) { setenv("TUTTI_CHUNK_BYTES", plan.chunk_bytes, 1); });

  if (plan.fault == Fault::None) return job.expect_success();
  const char* const word =
      std::array{"", "died", "silent", "", "disagree"}[static_cast<int>(plan.fault)];
  for (int rank = 0; rank < plan.size; ++rank) {
    if (plan.fault == Fault::Mismatch) {
      job[rank].expect_error(ErrorKind::Mismatch, {plan.victim}, {word});
    } else if (rank != plan.victim) {
      job[rank].expect_error(ErrorKind::RankLost, {plan.victim}, {word});
    }
  }
  if (plan.fault == Fault::Exit) job[plan.victim].expect_success();
}

class Chaos : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, Chaos, testing::Values("shm", "tcp", "two_levels"),
                         [](const auto& test) { return test.param; });

TEST_P(Chaos, EverySurvivorEndsWithTheRightResultOrError) {
  std::optional<TestNetwork> network;
  if (GetParam() == std::string("two_levels")) {
    if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
    network.emplace(kChaosHosts);
  }
  const std::int64_t first =
      detail::env_integer("TUTTI_CHAOS_SEED", 0, INT64_MAX / 2).value_or(std::random_device()());
  const std::int64_t jobs = detail::env_integer("TUTTI_CHAOS_JOBS", 1, INT32_MAX).value_or(15);
  fmt::print("TUTTI_CHAOS_SEED={}\n", first);
  for (std::int64_t seed = first; seed < first + jobs && !HasFailure(); ++seed) {
    const Plan plan(seed);
    SCOPED_TRACE(fmt::format("TUTTI_CHAOS_SEED={}: {} of rank {} of {} in step {}", seed,
                             kFaultNames[static_cast<int>(plan.fault)], plan.victim, plan.size,
                             plan.fault_step));
    run_chaos(plan, GetParam(), network);
  }
}

}  // namespace
}  // namespace tutti::test
