#include <string>

#include <fmt/core.h>

#include <tutti/tutti_data.h>

#include "tests/c_api/job.h"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string at_line(int line) { return fmt::format("  at call_sites_test.cpp:{}\n", line); }

/// Rank 0 makes `call`, from `line`, while the others are in a barrier.
void expect_site(int line, const std::function<tutti_status(tutti_communicator*)>& call) {
  on_three_ranks([&](tutti_communicator* world, int rank) {
    const tutti_status status = rank == 0 ? call(world) : tutti_barrier(world, nullptr);
    expect_failure(status, TUTTI_ERROR_MISMATCH, at_line(line));
  });
}

TEST(CCallSites, OfACallWithoutOptions) {
  expect_site(__LINE__ + 2, [](tutti_communicator* world) {
    float value = 0;
    return ::tutti_all_reduce(world, &value, 1, TUTTI_FLOAT32, TUTTI_SUM, nullptr);
  });
}

TEST(CCallSites, OfOptionsThatHaveOne) {
  const tutti_call_options options = TUTTI_CALL_OPTIONS;
  expect_site(__LINE__ - 1, [&](tutti_communicator* world) {
    return tutti_broadcast(world, nullptr, 0, TUTTI_FLOAT32, 0, &options);
  });
}

TEST(CCallSites, OfSplit) {
  tutti_communicator* part = nullptr;
  expect_site(__LINE__, [&](tutti_communicator* all) { return tutti_split(all, 0, 0, &part); });
}

TEST(CCallSites, OfClose) {
  expect_site(__LINE__, [](tutti_communicator* world) { return tutti_close(world); });
}

TEST(CCallSites, OfAReducer) {
  tutti_reducer* reducer = nullptr;
  expect_site(__LINE__ + 1, [&](tutti_communicator* world) {
    return tutti_reducer_create(world, nullptr, 0, nullptr, &reducer);
  });
}

TEST(CCallSites, OfASampler) {
  tutti_sampler* sampler = nullptr;
  expect_site(__LINE__ + 1, [&](tutti_communicator* world) {
    return tutti_sampler_create(world, 10, 1, nullptr, &sampler);
  });
}

TEST(CCallSites, OfASave) {
  expect_site(__LINE__ + 3, [](tutti_communicator* world) {
    tutti_checkpoint* checkpoint = nullptr;
    EXPECT_OK(tutti_checkpoint_create(world, nullptr, &checkpoint));
    const tutti_status status = tutti_checkpoint_save(checkpoint, shared_path("run").c_str());
    tutti_checkpoint_free(checkpoint);
    return status;
  });
}

TEST(CCallSites, APointerShowsNoneUnlessItIsGivenOne) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    // Even a call that is refused at once uses up its site.
    expect_refusal(tutti_barrier(nullptr, nullptr), "`group` is NULL");
    const auto barrier = &tutti_barrier;
    const auto close = &tutti_close;
    const tutti_status status =
        rank == 0 ? close(tutti_call_site(world, "src/train.f90", 7)) : barrier(world, nullptr);
    expect_failure(status, TUTTI_ERROR_MISMATCH, "close()  at train.f90:7\n");
    EXPECT_THAT(tutti_last_error(), HasSubstr("barrier()\n"));
    EXPECT_THAT(tutti_last_error(), Not(HasSubstr("call_sites_test")));
  });
}

TEST(CCallSites, AMessageWithoutOneShowsNone) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    int data[2] = {};
    if (rank == 0) (tutti_send)(world, data, 1, TUTTI_INT32, 1, nullptr);
    const tutti_status status = rank == 1 ? (tutti_receive)(world, data, 2, TUTTI_INT32, 0, nullptr)
                                          : (tutti_barrier)(world, nullptr);
    expect_failure(status, TUTTI_ERROR_MISMATCH, "send(int32[1], to 1)\n");
  });
}

}  // namespace
}  // namespace tutti::test
