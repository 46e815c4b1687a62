// Jobs that cannot start, and strangers that try to get in.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include <gtest/gtest.h>

#include "backends/net/handshake.h"
#include "core/base/wire.h"
#include "tests/backends/bare_job.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using detail::Address;
using detail::Descriptor;
using detail::Link;

Address loopback(int port) { return Address::numeric("127.0.0.1", port).value(); }

Link call(int port) {
  detail::Deadline deadline(60s);
  Link socket;
  EXPECT_TRUE(
      eventually([&] { return static_cast<bool>(socket = connect_to(loopback(port), deadline)); }));
  return socket;
}

TEST(StartUp, ListsTheRanksThatNeverCame) {
  BareJob job(5, {.timeout = 2s});
  for (const int rank : {0, 2}) job.start(rank, sum_ranks);
  for (const int index : {0, 1})
    job[index].expect_error(ErrorKind::Startup, {1, 3, 4}, {"ranks 1, 3-4 of 5 did not start"});
}

TEST(StartUp, NamesAMissingRank0) {
  BareJob job(2, {.timeout = 300ms});
  job.start(1, sum_ranks)
      .expect_error(ErrorKind::Startup, {0}, {"rank 0", std::to_string(job.port())});
}

TEST(StartUp, NamesARankThatTwoClaim) {
  for (const int twice : {0, 1}) {
    BareJob job(3);
    job.start(0, sum_ranks);
    call(job.port());
    job.start(twice, sum_ranks);
    if (twice == 1) job.start(1, sum_ranks);
    for (int index = 0; index < 2 + twice; ++index) {
      job[index].expect_error(ErrorKind::Startup, {twice},
                              {"two processes claim to be rank " + std::to_string(twice)});
    }
  }
}

TEST(StartUp, RefusesDifferentSizesAndSettings) {
  BareJob sizes(2);
  sizes.start_all(sum_ranks, [](InitOptions& options) { *options.size += *options.rank; });
  for (const int rank : {0, 1})
    sizes[rank].expect_error(ErrorKind::Startup, {1}, {"rank 1 expects 3 ranks"});

  BareJob backends(3);
  backends.start_all(
      sum_ranks, [](InitOptions& options) { options.backend = options.rank == 2 ? "tcp" : "shm"; });
  for (const int rank : {0, 1, 2})
    backends[rank].expect_error(ErrorKind::Mismatch, {2}, {"backend shm", "backend tcp"});
}

TEST(StartUp, NamesAPortThatIsTaken) {
  BareJob job(2);
  const Descriptor squatter = detail::listen_on(loopback(job.port()));
  ASSERT_TRUE(squatter);
  job.start(0, sum_ranks)
      .expect_error(ErrorKind::Startup, {}, {std::to_string(job.port()), "the port is taken"});
}

TEST(StartUp, NamesARankThatDiesWhileOthersAreAwaited) {
  BareJob job(3);
  job.start(0, sum_ranks);
  {
    Link socket = call(job.port());
    detail::Deadline deadline(60s);
    const detail::Key key{detail::derive_key(detail::pack("", "", ""))};
    ASSERT_EQ(introduce(socket, key, {1, 3}, deadline), detail::Admission::Granted);
  }
  job[0].expect_error(ErrorKind::Startup, {1}, {"rank 1 died"});
}

TEST(StartUp, CarriesOnAloneOnlyIfAsked) {
  const BareJob job(2, {.timeout = 200ms, .continue_alone = true});
  Fork alone([&] { EXPECT_EQ(init(job.options_of(0)).size(), 1); });
  const Outcome outcome = alone.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_NE(outcome.log.find("warning: carrying on alone"), std::string::npos) << outcome.log;
}

TEST(StartUp, SaysWhyABackendCannotBeHad) {
  expect_error(ErrorKind::InvalidArgument, {"\"smh\"", "shm"}, [] { init({.backend = "smh"}); });
  EXPECT_EQ(init({.backend = "gloo"}).backend(), "shm");
  BareJob job(2, {.backend = "mpi"});
  job.start_all(sum_ranks);
  for (const int rank : {0, 1}) job[rank].expect_error(ErrorKind::Unavailable, {}, {"auto"});
}

TEST(StartUp, RunsOverTheProgramsOwnAllGather) {
  BareJob job(3);
  job.start_all([](Communicator& outer) {
    Communicator inner =
        init({.rank = outer.rank(), .size = 3, .all_gather = [&](const std::string& mine) {
                return outer.all_gather_strings(mine);
              }});
    EXPECT_EQ(inner.size(), 3);
    sum_ranks(inner);
  });
  job.expect_success();
}

TEST(StartUp, NamesTheTokenIfItDiffersBehindSuchAnAllGather) {
  BareJob job(2);
  job.start_all([](Communicator& outer) {
    init({.timeout = 2s,
          .rank = outer.rank(),
          .size = 2,
          .token = std::to_string(outer.rank()),
          .all_gather = [&](const std::string& mine) { return outer.all_gather_strings(mine); }});
  });
  job[1].expect_error(ErrorKind::Startup, {0, 1}, {"same TUTTI_TOKEN"});
}

long peak_kilobytes(pid_t process) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  long kilobytes = 0;
  status >> kilobytes;
  return kilobytes;
}

TEST(Strangers, AreRefusedWhileTheJobGoesOn) {
  BareJob job(2, {.backend = "tcp", .token = "secret"});
  job.start(0, sum_ranks);
  detail::Deadline deadline(60s);
  std::vector<Link> silent(300);
  for (Link& socket : silent) socket = call(job.port());
  const long before = peak_kilobytes(job[0].id());
  for (const std::string& junk : {std::string("GET / HTTP/1.1\r\n\r\n"), detail::pack(UINT64_MAX),
                                  std::string(64 << 20, '\xFF')}) {
    silent.push_back(call(job.port()));
    send_all(silent.back(), junk, deadline);
  }
  job.start(1, sum_ranks, [](InitOptions& options) { options.token = "guess"; })
      .expect_error(ErrorKind::Startup, {}, {"TUTTI_TOKEN"});
  EXPECT_LT(peak_kilobytes(job[0].id()) - before, 16 << 10);

  job.start(1, sum_ranks).expect_success();
  job[0].expect_success();
}

TEST(Strangers, IncludeAnotherAttemptOfTheSameJob) {
  const FreePort port;
  const auto rank_of_attempt = [&](const char* rank, const char* attempt) {
    return [=, &port] {
      setenv("RANK", rank, 1);
      setenv("WORLD_SIZE", "2", 1);
      setenv("MASTER_PORT", std::to_string(port.number()).c_str(), 1);
      setenv("TUTTI_ATTEMPT", attempt, 1);
      EXPECT_EQ(init({.timeout = 60s}).size(), 2);
    };
  };
  Fork master(rank_of_attempt("0", "1"));
  Fork(rank_of_attempt("1", "0")).expect_error(ErrorKind::Startup, {}, {"another job or attempt"});
  Fork(rank_of_attempt("1", "1")).expect_success();
  master.expect_success();
}

TEST(Strangers, LearnNothingOfTheSecretByPosingAsRank0) {
  BareJob job(2, {.token = "open-sesame"});
  const Descriptor listener = detail::listen_on(loopback(job.port()));
  job.start(1, sum_ranks);
  detail::Deadline deadline(60s);
  ASSERT_TRUE(deadline.await({listener.get(), POLLIN, 0}));
  const Link victim = detail::accept_from(listener.get());
  send_all(victim, "tutti/2\n" + std::string(24, 'n'), deadline);
  const std::string claim = receive_exactly(victim, 72, deadline).value();
  EXPECT_EQ(claim.find("open-sesame"), std::string::npos);
  send_all(victim, claim.substr(40), deadline);  // The victim's own proof, played back.
  job[0].expect_error(ErrorKind::Startup, {}, {"another secret"});
}

/// The local addresses, in the kernel's notation, at which something listens on `port`.
std::vector<std::string> listeners_on(int port) {
  std::vector<std::string> found;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream lines(table);
    for (std::string line, slot, local, remote, state; std::getline(lines, line);) {
      std::istringstream(line) >> slot >> local >> remote >> state;
      const std::size_t colon = local.find(':');
      if (state == "0A" && std::stoi(local.substr(colon + 1), nullptr, 16) == port)
        found.push_back(local.substr(0, colon));
    }
  }
  return found;
}

TEST(Strangers, FindAOneHostJobOnLoopbackOnlyAndOnlyAtStartUp) {
  BareJob job(2, {.backend = "tcp", .master_address = "localhost"});
  const auto check_door_is_shut = [&](Communicator&) {
    EXPECT_TRUE(listeners_on(job.port()).empty());
  };
  job.start(0, check_door_is_shut);
  call(job.port());
  EXPECT_EQ(listeners_on(job.port()), std::vector<std::string>{"0100007F"});
  job.start(1, check_door_is_shut);
  job.expect_success();
}

TEST(Strangers, OfAnotherUserGetNoSharedMemory) {
  if (geteuid() != 0) GTEST_SKIP() << "changing the user needs root";
  BareJob job(2);
  job.start_all(
      [](Communicator& world) {
        EXPECT_EQ(world.backend(), "tcp");
        sum_ranks(world);
      },
      [](InitOptions& options) { EXPECT_EQ(setuid(options.rank == 1 ? 65534 : 0), 0); });
  job.expect_success();
}

void limit_file_size(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  EXPECT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

TEST(SharedMemory, LackingOnOneRankMovesAllToTcp) {
  for (const int poor : {0, 2}) {
    const auto starve = [&](InitOptions& options) {
      if (options.rank == poor) limit_file_size(64 << 10);
    };
    BareJob automatic(3);
    automatic.start_all(
        [](Communicator& world) {
          EXPECT_EQ(world.backend(), "tcp");
          sum_ranks(world);
        },
        starve);
    const Outcome first = automatic[0].wait();
    EXPECT_EQ(first.status, 0);
    EXPECT_NE(first.log.find("All ranks use tcp instead"), std::string::npos) << first.log;
    for (const int rank : {1, 2}) automatic[rank].expect_success();

    BareJob insisting(3, {.backend = "shm"});
    insisting.start_all(sum_ranks, starve);
    for (const int rank : {0, 1, 2})
      insisting[rank].expect_error(ErrorKind::Unavailable, {poor}, {"ulimit -f"});
  }
}

TEST(SharedMemory, LackingForOneBufferMakesItAnOrdinaryOne) {
  BareJob job(3, {.backend = "shm"});
  job.start_all([](Communicator& world) {
    if (world.rank() == 1) limit_file_size(64 << 10);
    Buffer<int> data = world.allocate<int>(1 << 20);
    data[data.size() - 1] = 2;
    world.all_reduce(data);
    EXPECT_EQ(data[data.size() - 1], 6);
  });
  job.expect_success();
}

}  // namespace
}  // namespace tutti::test
