// Ranks of one host that die, freeze, leave and join.
#include <csignal>
#include <thread>

#include <fmt/core.h>

#include <tutti/safetensors.h>

#include "tests/elastic/by_hand.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Words fault(const std::string& action, const std::string& place, int number) {
  return {"fault=" + action, "in=" + place, fmt::format("at={}", number)};
}

/// Long enough that a loaded machine does not pass for a frozen one.
Variables short_heartbeat() { return {{"TUTTI_HEARTBEAT_TIMEOUT", "4"}}; }

std::int64_t saved_step(const ByHand& job) {
  return SafetensorsFile(job.folder().path("saved")).read<std::int64_t>("step").front();
}

TEST(Losses, TheJobShrinksOnEachBackend) {
  for (const std::string backend : {"shm", "tcp"}) {
    ByHand job(4, 1, {{"TUTTI_BACKEND", backend}});
    job.start_all({{0, fault("kill", "step", 0)},
                   {2, fault("kill", "step", 13)},
                   {1, fault("kill", "step", 31)}});
    job.expect_finish({3});
    EXPECT_THAT(job[1].err(), HasSubstr("regrouped, with 2 of its 4 ranks"));
    EXPECT_THAT(job[3].out(), HasSubstr("on " + backend));
  }
}

TEST(Losses, AMinorityGoesOnIfTheRestAreDead) {
  ByHand job(5, 2, {{"TUTTI_ENCRYPT", "1"}, {"TUTTI_TOKEN", std::string(32, 'k')}});
  const Words kill = fault("kill", "step", 7);
  job.start_all({{0, kill}, {1, kill}, {3, kill}});
  job.expect_finish({2, 4});
}

TEST(Losses, ARankDiesAtAnyPointOfARegrouping) {
  for (const int microseconds : {0, 300, 1000, 2000, 4000, 8000}) {
    ByHand job(4, 2);
    job.hold();
    const int victim = microseconds % 2000 == 0 ? 1 : 2;  // The leader, or one that follows it.
    job.start_all({{0, fault("kill", "step", 5)}, {victim, fault("", "regroup", microseconds)}});
    job.await_holding({3 - victim, 3});
    job.release();
    job.expect_finish({3 - victim, 3});
  }
}

TEST(Losses, NewcomersGetTheStateThoughTheyOrItsSenderDie) {
  ByHand job(4, 1);
  job.hold();
  job.start_all({{3, fault("kill", "step", 5)}, {0, fault("kill", "restore", 4)}});
  job.await_holding({0, 1, 2});
  EXPECT_EQ(job.start(3, fault("kill", "restore", 2)).wait().status, 128 + SIGKILL);
  await_output(job[0], "generation 3 begins");
  job.start(3);
  job.await_holding({1, 2, 5});
  EXPECT_THAT(job[5].out(), testing::StartsWith("generation 5 begins after step 20"));

  // In the end, none of those who began the job is left.
  for (const int worker : {1, 2}) ::kill(job[worker].id(), SIGKILL);
  job.await_holding({5});
  job.start(0);
  job.await_holding({5, 6});
  job.release();
  job.expect_finish({5, 6});
}

TEST(Losses, ANewcomerWaitsForRoomAndOneWithOtherSettingsIsRefused) {
  ByHand job(2, 1);
  job.hold();
  job.start_all();
  job.await_holding({0, 1});
  job.start(1, {}, {}, {{"TUTTI_BACKEND", "tcp"}});
  job.expect_failure({2}, "whose settings differ");
  job.start(1, {}, {}, {{"TUTTI_TOKEN", "other"}});
  job.expect_failure({3}, "belongs to another job");
  job.start(1, {}, {}, {{"TUTTI_TIMEOUT", "2"}});
  job.expect_failure({4}, "in vain for a place in the running job");
  job.release();
  job.expect_finish({0, 1});
  EXPECT_THAT(job[0].out(), Not(HasSubstr("generation 1")));
}

TEST(Losses, ANewcomerFoundsNoSecondJobWhileTheFirstIsBusy) {
  ByHand job(2, 1);
  job.hold();
  Process& doorkeeper = job.start(0, fault("kill", "step", 5));
  // Alone, it would found the job in five seconds. Until then it takes the master port.
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  job.start(1, fault("dawdle", "step", 5));
  doorkeeper.wait();
  job.start(0);
  job.await_holding({1, 2});
  EXPECT_THAT(job[2].out(), Not(HasSubstr("generation 0")));
  job.release();
  job.expect_finish({1, 2});

  job.start(0, {}, {}, {{"TUTTI_JOIN_ONLY", "1"}, {"TUTTI_TIMEOUT", "6"}});
  job.expect_failure({3}, "in vain for a running job");
}

TEST(Losses, WorkAfterTheLastCallIsNotLost) {
  ByHand job(3, 2);
  job.start_all({{0, fault("kill", "end", 0)}});
  job.expect_finish({1, 2});
}

TEST(Losses, ASideWithoutAMajorityOutwaitsAPause) {
  ByHand job(3, 1);
  job.hold();
  job.start_all();
  job.await_holding({0, 1, 2});
  ::kill(job[1].id(), SIGSTOP);
  ::kill(job[2].id(), SIGKILL);
  std::this_thread::sleep_for(std::chrono::seconds(7));
  ::kill(job[1].id(), SIGCONT);
  job.release();
  job.expect_finish({0, 1});
}

TEST(Losses, AJobBeginsWithoutARankThatNeverComes) {
  ByHand job(3, 2);
  job.start(2);
  job.start(1);
  job.expect_finish({1, 0});
}

TEST(Losses, AJobWithAnOverlayAndVotesLosesAndRegainsRanks) {
#ifdef TUTTI_TEST_SANITIZED
  constexpr int kSize = 10;
#else
  constexpr int kSize = 35;
#endif
  ByHand job(kSize, kSize - 2, {{"TUTTI_BACKEND", "tcp"}});
  job.hold();
  job.start_all({{0, fault("kill", "step", 3)}, {7, fault("kill", "step", 3)}});
  std::vector<int> workers;
  for (int worker = 1; worker < kSize; ++worker) {
    if (worker != 7) workers.push_back(worker);
  }
  job.await_holding(workers);
  job.start(0);
  workers.push_back(kSize);
  job.await_holding(workers);
  job.release();
  job.expect_finish(workers);
}

TEST(Losses, ARankLeavesBetweenSteps) {
  ByHand job(3, 2);
  job.start_all({{0, fault("leave", "step", 8)}});
  EXPECT_EQ(job[0].wait().status, 3);
  job.expect_finish({1, 2});
  EXPECT_THAT(job[1].err(), HasSubstr("rank 0 asked to leave"));
  EXPECT_THAT(job[1].out(), HasSubstr("generation 1 begins after step 10")) << "none is repeated";
}

TEST(Losses, AFrozenRankThatWakesChangesNothing) {
  ByHand job(3, 1, short_heartbeat(), {"path=1"});
  job.hold();
  job.start_all({{0, fault("freeze", "save", 10)}});
  job.await_holding({1, 2});
  EXPECT_EQ(job.folder().names(), (Words{"hold", "saved"})) << "its half-written file is gone";
  ::kill(job[0].id(), SIGCONT);
  job.expect_failure({0}, "the job has gone on without it");
  EXPECT_EQ(saved_step(job), 20);
  job.release();
  job.expect_finish({1, 2});
}

TEST(Losses, AFrozenRankThatWakesAfterTheEndDoesNotTakeTheOthersForDead) {
  ByHand job(3, 1, short_heartbeat(), {"path=1"});
  job.start_all({{1, fault("freeze", "step", 4)}});
  job.expect_finish({0, 2});
  ::kill(job[1].id(), SIGCONT);
  job.expect_failure({1}, "is no majority");
  EXPECT_EQ(saved_step(job), 40);
}

TEST(Losses, TooFewRanksSaveAndEnd) {
  ByHand job(3, 3, short_heartbeat(), {"path=1"});
  job.start_all({{0, fault("kill", "step", 6)}});
  job.expect_failure({1, 2}, "down to 2 of its 3 ranks, and needs 3. Its state is saved in");
  EXPECT_THAT(job[1].err(), HasSubstr("rank 0 died"));
  EXPECT_GE(saved_step(job), 1);
  job.start_all();
  job.expect_finish({3, 4, 5});
  EXPECT_THAT(job[3].out(), Not(HasSubstr("begins after step 0")));
}

TEST(Losses, TheProgramsOwnFaultsEndTheJob) {
  for (const auto& [action, words] : {std::pair("throw", "left with an exception"),
                                      {"return", "ranks disagree"},
                                      {"mismatch", "ranks disagree"}}) {
    ByHand job(3, 1);
    job.start_all({{1, fault(action, "step", 5)}});
    job.expect_failure({0, 2}, words);
    EXPECT_EQ(job[1].wait().status, 1);
    EXPECT_THAT(job[0].out(), Not(HasSubstr("generation 1")));
  }
}

TEST(Losses, ShardedStateGoesBackToTheCheckpoint) {
  ByHand job(4, 2, {}, {"model=sharded", "path=1"});
  job.hold();
  job.start_all({{0, fault("kill", "step", 5)}, {2, fault("kill", "step", 17)}});
  job.await_holding({1, 3});
  EXPECT_THAT(job[1].out(), HasSubstr("generation 1 begins after step 1\n"));
  EXPECT_THAT(job[1].out(), HasSubstr("generation 2 begins after step 10\n"));
  job.start(0);
  job.await_holding({1, 3, 4});
  job.release();
  job.expect_finish({1, 3, 4});

  ByHand pathless(2, 1, {}, {"model=sharded"});
  pathless.start_all();
  pathless.expect_failure({0, 1}, "needs a checkpoint to go back to");
}

TEST(Losses, BatchNormGoesOnWithASmallerBatchAndSkipsNoSample) {
  ByHand job(3, 2, {}, {"model=batchnorm"});
  job.start_all({{0, fault("kill", "step", 13)}});
  const Finished finished = job[1].wait();
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_THAT(finished.err, HasSubstr("smaller global batch, from 2 ranks instead of 3"));
  EXPECT_THAT(
      finished.out,
      testing::ContainsRegex("rank 0 of 2 on shm, (2 visits after 2|3 visits after [23]) epochs"));
}

}  // namespace
}  // namespace tutti::test
