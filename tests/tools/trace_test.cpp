#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "tests/support/errors.h"
#include "tests/support/launch.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"
#include "tests/support/warnings.h"

namespace tutti::test {
namespace {

using nlohmann::json;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;

class Trace : public ::testing::Test {
 protected:
  void SetUp() override { ::setenv("TUTTI_TRACE", path_.c_str(), 1); }
  void TearDown() override { ::unsetenv("TUTTI_TRACE"); }

  json file() const { return json::parse(read_file(path_)); }

  /// For each rank, its events as "PHASE NAME".
  std::map<int, std::multiset<std::string>> events() const {
    std::map<int, std::multiset<std::string>> found;
    const json trace = file();
    for (const json& event : trace.at("traceEvents")) {
      found[event.at("pid")].insert(event.at("ph").get<std::string>() + ' ' +
                                    event.at("name").get<std::string>());
    }
    return found;
  }

  Scratch folder_;
  std::string path_ = folder_.path("trace.json");
};

TEST_F(Trace, HoldsAllRanksAndNamesTheStragglerWithOrWithoutClose) {
  // The second job also has to replace the first one's file.
  for (const bool closes : {true, false}) {
    const int slow = closes ? 1 : 2;
    const std::string printed = warnings_of([&] {
      on_ranks(3, [&](Communicator& world) {
        std::vector<float> data(100);
        for (int step = 0; step < 2; ++step) {
          if (world.rank() == slow) std::this_thread::sleep_for(Seconds(0.4));
          world.barrier_async().wait();
          world.all_reduce(data);
        }
        world.split(world.rank() % 2).broadcast_async(data).wait();
        if (closes) world.close();
      });
    });
    const std::string verdict = "The straggler is rank " + std::to_string(slow);
    EXPECT_THAT(printed, HasSubstr("the timeline of 3 of 3 ranks"));
    EXPECT_THAT(printed, HasSubstr(verdict));
    EXPECT_THAT(file()["otherData"]["summary"].dump(), HasSubstr(verdict));
    EXPECT_GT(file()["otherData"]["ranks"][0]["waiting_s"], 0.4);
    EXPECT_THAT(read_file(path_), HasSubstr("all_reduce(float32[100], sum)  at trace_test.cpp:"));
    ASSERT_EQ(events().size(), 3U);
    for (const auto& [rank, names] : events()) {
      EXPECT_EQ(names.count("X all_reduce"), 2U);
      EXPECT_THAT(names, IsSupersetOf({"M process_name", "b broadcast", "e broadcast"}));
    }
    EXPECT_GT(events()[0].count("X wait"), 0U);
  }
}

TEST_F(Trace, CloseBringsRanksThatShareNoFolderIntoOneFile) {
  ::setenv("TUTTI_TRACE", "trace.json", 1);
  const Scratch elsewhere;
  on_ranks(3, [&](Communicator& world) {
    ASSERT_EQ(::chdir((world.is_main() ? folder_ : elsewhere).path().c_str()), 0);
    world.close();
  });
  EXPECT_EQ(events().size(), 3U);
  EXPECT_THAT(elsewhere.names(), ::testing::IsEmpty());
}

TEST_F(Trace, ShowsTheStagesOfATrainingStep) {
  ASSERT_EQ(run_under(tutti_run(2), {program_path("examples/custom_module")}).status, 0);
  ASSERT_EQ(events().size(), 2U);
  for (const auto& [rank, names] : events()) {
    for (const char* name : {"X forward", "X backward", "X bucket", "X optimizer"}) {
      EXPECT_EQ(names.count(name), 200U) << name;
    }
  }
}

TEST_F(Trace, AFailureIsWrittenAndPrintsTheLastCalls) {
  const auto failing_job = [] {
    expect_error(ErrorKind::Mismatch, {}, [] {
      on_ranks(2, [](Communicator& world) {
        std::vector<int> data(3);
        for (std::uint64_t step = 1; step <= 40; ++step) world.barrier({.tag = step});
        world.broadcast(data, world.rank());
      });
    });
  };
  const std::string printed = warnings_of(failing_job);
  EXPECT_THAT(printed, HasSubstr("the last calls of rank 1:"));
  EXPECT_THAT(printed, HasSubstr("barrier(tag 40)"));
  EXPECT_THAT(printed, HasSubstr("broadcast(int32[3], root 1)"));
  EXPECT_THAT(printed, Not(HasSubstr("barrier(tag 1)")));
  EXPECT_EQ(events()[0].count("X failure"), 1U);
  EXPECT_EQ(events()[1].count("X failure"), 1U);

  ::unsetenv("TUTTI_TRACE");
  EXPECT_THAT(warnings_of(failing_job), Not(HasSubstr("last calls")));
  ::setenv("TUTTI_LOG", "info", 1);
  EXPECT_THAT(warnings_of(failing_job), HasSubstr("the last calls of rank 0:"));
  ::unsetenv("TUTTI_LOG");
}

TEST_F(Trace, ABadPathCostsAWarningAndNotTheJob) {
  const Finished job = run_under(tutti_run(2), {program_path("examples/c_api")},
                                 {{"TUTTI_TRACE", folder_.path("absent/trace.json")}});
  EXPECT_EQ(job.status, 0);
  EXPECT_THAT(job.err, HasSubstr("cannot write the trace"));
}

}  // namespace
}  // namespace tutti::test
