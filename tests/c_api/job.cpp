#include "tests/c_api/job.h"

#include <cstdlib>

#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/scratch.h"

namespace tutti::test {

void on_three_ranks(const std::function<void(tutti_communicator*, int rank)>& body, int survivors) {
  if (std::getenv("TUTTI_ATTEMPT") == nullptr) {
    const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
    const Scratch folder;
    const Finished job =
        run({program_path("tutti-run"), "-n", "3", program_path("tests/c_api/c_api_test"),
             std::string("--gtest_filter=") + test->test_suite_name() + "." + test->name()},
            {{"SHARED_FOLDER", folder.path()}});
    EXPECT_EQ(job.status, 0) << job.out << job.err;
    EXPECT_THAT(lines_of(job.out), ::testing::Contains("[  PASSED  ] 1 test.").Times(survivors));
    return;
  }
  tutti_communicator* world = nullptr;
  ASSERT_EQ(tutti_init(nullptr, &world), TUTTI_OK) << tutti_last_error();
  ASSERT_EQ(tutti_size(world), 3);
  body(world, tutti_rank(world));
  tutti_communicator_free(world);
}

std::string shared_path(const std::string& name) {
  const char* folder = std::getenv("SHARED_FOLDER");
  if (folder == nullptr) std::abort();
  return folder + name;
}

void expect_failure(tutti_status status, tutti_status expected, const std::string& words) {
  EXPECT_EQ(status, expected) << words;
  EXPECT_THAT(tutti_last_error(), ::testing::HasSubstr(words));
}

}  // namespace tutti::test
