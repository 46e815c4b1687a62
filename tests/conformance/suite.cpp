#include "tests/conformance/suite.h"

#include <iostream>
#include <string>

#include <gtest/gtest.h>

namespace tutti::test {
namespace {

const Communicator* current_world = nullptr;

void run_on_rank(const Communicator& job, int size, const std::string& backend) {
  if (job.size() != size || job.backend() != backend) {
    throw std::runtime_error("the job has " + std::to_string(job.size()) + " ranks on " +
                             job.backend());
  }
  current_world = &job;
  if (RUN_ALL_TESTS() != 0) throw std::runtime_error("tests failed");
  if (testing::UnitTest::GetInstance()->test_to_run_count() == 0)
    throw std::runtime_error("no test ran");
  job.close();
}

}  // namespace

const Communicator& world() { return *current_world; }

int run_conformance_suite(int argc, char** argv, const InitOptions& options) try {
  GTEST_FLAG_SET(brief, true);
  testing::InitGoogleTest(&argc, argv);
  if (argc != 4) throw std::runtime_error("arguments: spawn|launched RANKS BACKEND");
  const int size = std::stoi(argv[2]);
  const auto run = [&](const Communicator& job) { run_on_rank(job, size, argv[3]); };
  if (std::string(argv[1]) == "spawn") {
    spawn(size, run, options);
  } else {
    run(init(options));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace tutti::test
