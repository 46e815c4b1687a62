#include <set>
#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <tutti/tutti.h>

#include "bench/collectives/baseline.h"
#include "bench/collectives/measure.h"
#include "bench/collectives/values.h"
#include "core/base/memory_limit.h"
#include "tests/support/launch.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Finished bench(const Words& launcher, Words arguments) {
  arguments.insert(arguments.begin(), {program_path("tutti-bench"), "-n1", "-w0", "--rounds=1"});
  return run_under(launcher, arguments);
}

std::vector<json> rows_of(const Finished& job) {
  EXPECT_EQ(job.status, 0) << job.err;
  std::vector<json> rows;
  for (const std::string& line : lines_of(job.out)) rows.push_back(json::parse(line));
  return rows;
}

TEST(Bench, VerifiesEveryCollective) {
  for (const int ranks : {1, 3}) {
    for (const char* mode : {"--shared", "--backend=tcp"}) {
      std::set<std::string> seen;
      for (const json& row :
           rows_of(bench(tutti_run(ranks), {"all", "--sizes", "0,4,300K", "-r",
                                            std::to_string(ranks - 1), mode, "--json"}))) {
        EXPECT_EQ(row["wrong"], 0) << row;
        EXPECT_EQ(row["world_size"], ranks);
        seen.insert(row["collective"].get<std::string>());
      }
      EXPECT_EQ(seen.size(), 12U);
    }
  }
}

TEST(Bench, VerifiesEveryTypeAndOperation) {
  const auto rows = rows_of(
      bench(tutti_run(3), {"allreduce", "--sizes", "1K", "-d", "all", "-o", "all", "--json"}));
  EXPECT_EQ(rows.size(), 4U * 5 + 7 * 7);
  for (const json& row : rows) EXPECT_EQ(row["wrong"], 0) << row;
}

TEST(Bench, ResultsThatCannotBeWrittenAreAnError) {
  for (const char* what : {"barrier", "doctor"}) {
    const Finished job = bench({"sh", "-c", R"("$0" "$@" >/dev/full)"}, {what, "--json"});
    EXPECT_EQ(job.status, 1);
    EXPECT_THAT(job.err, HasSubstr("cannot write to standard output: No space left"));
  }
}

TEST(Bench, CountsWrongElements) {
  using namespace tutti::bench;
  const Case call = make_case(Kind::AllReduce, 80000, DType::Float32, Op::Sum, 0, 0, 2);
  std::vector<float> sum(call.count);
  std::vector<float> other(call.count);
  prepare(call, 0, 2, sum, sum);
  prepare(call, 1, 2, other, other);
  EXPECT_GT(count_wrong(call, 2, sum), call.count * 9 / 10);
  for (std::size_t index = 0; index < sum.size(); ++index) sum[index] += other[index];
  EXPECT_EQ(count_wrong(call, 2, sum), 0U);
  sum.front() += 1;
  sum.back() += 1;
  EXPECT_EQ(count_wrong(call, 2, sum), 2U);
}

TEST(Bench, TakesNcclTestsFlagsAndGivesItsBandwidths) {
  std::vector<std::size_t> sizes;
  for (const json& row : rows_of(bench(tutti_run(4), {"all_reduce", "-b", "1M", "-e", "9M", "-f",
                                                      "3", "-d", "half", "-o", "avg", "--json"}))) {
    sizes.push_back(row["size"]);
    EXPECT_EQ(row["count"], sizes.back() / 2);
    EXPECT_EQ(row["op"], "mean");
    if (row["algbw"].is_null()) continue;
    const double algbw = row["algbw"];
    EXPECT_NEAR(algbw, sizes.back() / row["time_us"].get<double>() / 1e3, algbw * 0.01);
    EXPECT_NEAR(row["busbw"].get<double>(), algbw * 1.5, 1e-5);
  }
  EXPECT_THAT(sizes, ElementsAre(1 << 20, 3 << 20, 9 << 20));
  EXPECT_THAT(bench(tutti_run(2), {"barrier"}).out, HasSubstr("#wrong"));
}

TEST(Bench, TakesALineThatWasWrittenForNcclTests) {
  const Words line = {"broadcast_perf",
                      "-b",
                      "8",
                      "-e",
                      "8",
                      "-g",
                      "1",
                      "-t",
                      "1",
                      "-r",
                      "all",
                      "-N",
                      "2",
                      "-m",
                      "3",
                      "-z",
                      "0",
                      "-c",
                      "5",
                      "-G",
                      "0",
                      "-T",
                      "60",
                      "--json"};
  for (const char* whose_times : {"-a0", "-a1", "-a2", "--average=3"}) {
    Words arguments = line;
    arguments.emplace_back(whose_times);
    std::vector<int> roots;
    for (const json& row : rows_of(bench(tutti_run(3), arguments))) {
      EXPECT_EQ(row["wrong"], 0) << row;
      roots.push_back(row["root"]);
    }
    EXPECT_THAT(roots, ElementsAre(0, 1, 2, 0, 1, 2));
  }
  EXPECT_EQ(rows_of(bench(tutti_run(2), {"all_reduce", "-e8", "-r", "all", "--json"})).size(), 1U);
}

/// Counts its calls. Each takes at least a millisecond, and none at all on rank 1.
struct SlowBaseline : tutti::bench::Baseline {
  std::string name() const override { return "slow"; }
  tutti::bench::BoundCall bind(const tutti::bench::Case&, View, View) override {
    return {[this] {
      ++calls;
      if (rank != 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }};
  }
  int rank = 0;
  int calls = 0;
};

TEST(Bench, RepeatsCallsAndChoosesAmongTheRanksTimes) {
  using namespace tutti::bench;
  on_ranks(2, [](Communicator& world) {
    const auto single_call = [&](Across across) {
      SlowBaseline slow;
      slow.rank = world.rank();
      const Method method{.iterations = 6,
                          .calls_in_a_row = 5,
                          .across = across,
                          .warm_ups = 0,
                          .rounds = 3,
                          .check = false,
                          .baselines = {&slow}};
      const auto call = make_case(Kind::Barrier, 0, DType::Float32, Op::Sum, 0, world.rank(), 2);
      const double seconds = measure(world, call, method).baselines.at(0).median;
      EXPECT_EQ(slow.calls, 3 * (6 * 5 + 3));  // Half as many again are timed one by one.
      return seconds;
    };
    EXPECT_GE(single_call(Across::FirstRank), 1e-3);
    EXPECT_GE(single_call(Across::Mean), 0.5e-3);
    EXPECT_LT(single_call(Across::Fastest), single_call(Across::Slowest));
  });
}

TEST(Bench, PrintsItsVersionOnce) {
  const Finished job = bench(tutti_run(2), {"--version"});
  EXPECT_EQ(job.status, 0);
  EXPECT_EQ(job.out, std::string(tutti_version()) + "\n");
}

TEST(Bench, SaysOnceWhatIsWrongWithTheCommandLine) {
  const auto expect_refusal = [](const Words& arguments, const char* words) {
    const Finished job = bench(tutti_run(2), arguments);
    EXPECT_EQ(job.status, 2) << words;
    EXPECT_THAT(lines_of(job.err), ElementsAre(HasSubstr(words), HasSubstr("tutti-run")));
  };
  expect_refusal({"sum"}, "no collective \"sum\"");
  expect_refusal({"gather", "-b", "12Q"}, "-b is \"12Q\"");
  expect_refusal({"gather", "-b", "2M", "-e", "1M"}, "larger than");
  expect_refusal({"gather", "-r", "2"}, "-r 2");
  expect_refusal({"gather", "-r", "some"}, "--root");
  expect_refusal({"gather", "-a", "4"}, "--average");
  expect_refusal({"gather", "-g", "8"}, "-g 8 does not apply: a process is one rank");
  expect_refusal({"gather", "--nthreads=2"}, "-t 2 does not apply");
  expect_refusal({"gather", "-G", "100"}, "captures no graphs");
  expect_refusal({"reduce", "-d", "int32", "-o", "mean"}, "no mean of int32");
}

TEST(Bench, RefusesSizesThatCannotFitBeforeItMeasuresAny) {
  const auto expect_refusal = [](int ranks, const Words& arguments, const char* words) {
    const Finished job = bench(tutti_run(ranks), arguments);
    EXPECT_EQ(job.status, 2) << job.err;
    EXPECT_EQ(job.out, "");
    EXPECT_THAT(lines_of(job.err), ElementsAre(HasSubstr(words), HasSubstr("tutti-run")));
  };
  expect_refusal(1, {"all_gather", "-b", "1024G"}, "needs 2048.0 GiB of memory");
  expect_refusal(3, {"barrier", "all_reduce", "-e", "1024G", "-f", "2"}, "on each of 3 ranks");
  expect_refusal(2, {"gather", "--shared", "--sizes", "8,1024G,8"}, "Choose smaller sizes");
  // It would fit once, but not three times.
  const std::string half = std::to_string(detail::memory_limit().bytes / 2);
  expect_refusal(3, {"all_reduce", "--sizes", half}, "on each of 3 ranks");
  EXPECT_EQ(bench({}, {"barrier", "-b", "1024G"}).status, 0);
}

TEST(Bench, DoctorDescribesTheJob) {
  const auto reports = rows_of(bench(tutti_run(3), {"doctor", "--json"}));
  ASSERT_EQ(reports.size(), 1U);
  const json& report = reports[0];
  EXPECT_EQ(report["launcher"], "environment");
  EXPECT_EQ(report["backend"], "shm");
  EXPECT_THAT(report["backends_built"].get<Words>(), ::testing::IsSupersetOf({"shm", "tcp"}));
  EXPECT_EQ(report["hosts"].at(0)["ranks"], json({0, 1, 2}));
  EXPECT_THAT(report["hosts"].at(0)["interfaces"].dump(), HasSubstr("127.0.0.1"));
  ASSERT_EQ(report["links"].size(), 3U);
  for (const json& link : report["links"]) EXPECT_GT(link["latency_us"], 0);
  EXPECT_THAT(bench({}, {"doctor"}).out, HasSubstr("this process is alone"));
}

#ifdef TUTTI_MPIEXEC
TEST(Bench, ThePlainMpiCallsGiveTheSameResults) {
  const auto rows = rows_of(
      bench({TUTTI_MPIEXEC, "-n", "3"}, {"all", "--sizes", "40K", "--baseline", "mpi", "--json"}));
  EXPECT_EQ(rows.size(), 12U);
  for (const json& row : rows) {
    EXPECT_EQ(row["world_size"], 3);
    EXPECT_EQ(row["wrong"], 0) << row;
    EXPECT_EQ(row["baseline_wrong"], 0) << row;
  }
}

#ifdef TUTTI_HAS_RACE
TEST(Bench, TheRaceTimesAPeerAndTheLimit) {
  const auto rows = rows_of(run_under(
      {TUTTI_MPIEXEC, "-n", "3"}, {program_path("bench/bench_race"), "mpi", "1", "12", "70000"}));
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[1]["size"], 70000);
  EXPECT_EQ(rows[1]["world_size"], 3);
  EXPECT_THAT(rows[1]["baseline"].get<std::string>(), HasSubstr("MPI"));
  EXPECT_GE(rows[1]["limit_time_us"].get<double>(), 0);
}

TEST(Bench, TheRaceRefusesBadNumbers) {
  const auto error_of = [](const char* rounds, const char* bytes) {
    return run_under({}, {program_path("bench/bench_race"), "mpi", rounds, bytes}).err;
  };
  EXPECT_THAT(error_of("0", "12"), HasSubstr("ROUNDS is \"0\""));
  EXPECT_THAT(error_of("1", "25M"), HasSubstr("BYTES is \"25M\""));
}
#endif
#else
TEST(Bench, TheBaselineSaysThatTheBuildLacksMpi) {
  EXPECT_THAT(bench({}, {"barrier", "--baseline", "mpi"}).err, HasSubstr("TUTTI_WITH_MPI"));
}
#endif

}  // namespace
}  // namespace tutti::test
