// Programs whose standard input, output or error is closed.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include <gtest/gtest.h>

#include "core/base/descriptor.h"
#include "tests/backends/each_path.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

void close_standard_descriptors() {
  for (const int number : {0, 1, 2}) close(number);
}

void expect_still_closed() {
  for (const int number : {0, 1, 2}) {
    char byte = 'x';
    EXPECT_TRUE(write(number, &byte, 1) < 0 && errno == EBADF) << number;
    EXPECT_TRUE(read(number, &byte, 1) < 0 && errno == EBADF) << number;
  }
}

class ClosedOutput : public OnEachPath {};
INSTANTIATE_TEST_SUITE_P(, ClosedOutput, kPaths, [](const auto& test) { return test.param; });

TEST_P(ClosedOutput, NeverBecomesALink) {
  BareJob job = make_job(3);
  job.start_all(
      [](Communicator& world) {
        expect_still_closed();
        close_standard_descriptors();
        Communicator twin = world.split(0);
        expect_still_closed();
        sum_ranks(world);
        sum_ranks(twin);
      },
      [](InitOptions&) { close_standard_descriptors(); });
  job.expect_success();
}

TEST(Descriptor, GivesAStandardNumberBack) {
  Fork([] {
    close_standard_descriptors();
    const detail::Descriptor file(open("/dev/null", O_RDWR | O_CLOEXEC));
    EXPECT_GT(file.get(), 2);
    EXPECT_EQ(write(file.get(), "x", 1), 1);
    EXPECT_EQ(fcntl(file.get(), F_GETFD), FD_CLOEXEC);
    expect_still_closed();
  }).expect_success();
}

#ifdef TUTTI_TEST_MPIRUN
TEST(Descriptor, MpiGetsNoStandardNumber) {
  const Finished finished =
      run({"env", TUTTI_TEST_MPIRUN, "-np", "2", program_path("tests/backends/probe"), "no-input"},
          {{"TUTTI_BACKEND", "mpi"}});
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_NE(finished.out.find("mpi, sum 3"), std::string::npos) << finished.out;
}
#endif

}  // namespace
}  // namespace tutti::test
