#include <set>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "bench/collectives/values.h"
#include "core/base/memory_limit.h"
#include "tests/support/launch.h"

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
#else
TEST(Bench, TheBaselineSaysThatTheBuildLacksMpi) {
  EXPECT_THAT(bench({}, {"barrier", "--baseline", "mpi"}).err, HasSubstr("TUTTI_WITH_MPI"));
}
#endif

}  // namespace
}  // namespace tutti::test
