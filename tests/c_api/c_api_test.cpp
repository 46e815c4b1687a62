#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <tutti/tutti.h>

#include "tests/c_api/job.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Ints = std::vector<std::int32_t>;

void check_collectives(tutti_communicator* world, int rank, bool async) {
  tutti_work* work = nullptr;
  tutti_call_options options = TUTTI_CALL_OPTIONS;
  if (async) options.work = &work;
  const auto finish = [&](tutti_status status) {
    ASSERT_EQ(status, TUTTI_OK) << tutti_last_error();
    ASSERT_EQ(work != nullptr, async);
    if (!async) return;
    for (int done = 0; done == 0;) ASSERT_EQ(tutti_work_test(work, &done), TUTTI_OK);
    EXPECT_OK(tutti_work_wait(work));
  };
  const Ints mine = {10 * rank + 1, 10 * rank + 2, 10 * rank + 3};

  Ints data = mine;
  finish(tutti_all_reduce(world, data.data(), 3, TUTTI_INT32, TUTTI_SUM, &options));
  EXPECT_THAT(data, ElementsAre(33, 36, 39));
  data = mine;
  finish(tutti_reduce(world, data.data(), 3, TUTTI_INT32, 1, TUTTI_MAX, &options));
  EXPECT_EQ(data, rank == 1 ? Ints({21, 22, 23}) : mine);
  data = mine;
  finish(tutti_broadcast(world, data.data(), 3, TUTTI_INT32, 1, &options));
  EXPECT_THAT(data, ElementsAre(11, 12, 13));
  finish(tutti_all_gather(world, mine.data(), data.data(), 1, TUTTI_INT32, &options));
  EXPECT_THAT(data, ElementsAre(1, 11, 21));
  const std::size_t counts[] = {2, 0, 1};
  finish(tutti_all_gather_uneven(world, mine.data(), data.data(), counts, TUTTI_INT32, &options));
  EXPECT_THAT(data, ElementsAre(1, 2, 21));
  finish(tutti_gather(world, &mine[1], rank == 2 ? data.data() : nullptr, 1, TUTTI_INT32, 2,
                      &options));
  EXPECT_EQ(data, rank == 2 ? Ints({2, 12, 22}) : Ints({1, 2, 21}));
  finish(tutti_scatter(world, rank == 2 ? mine.data() : nullptr, data.data(), 1, TUTTI_INT32, 2,
                       &options));
  EXPECT_EQ(data[0], 21 + rank);
  finish(
      tutti_reduce_scatter(world, mine.data(), data.data(), 1, TUTTI_INT32, TUTTI_SUM, &options));
  EXPECT_EQ(data[0], 33 + 3 * rank);
  finish(tutti_all_to_all(world, mine.data(), data.data(), 1, TUTTI_INT32, &options));
  EXPECT_THAT(data, ElementsAre(1 + rank, 11 + rank, 21 + rank));

  const int next = (rank + 1) % 3;
  const int previous = (rank + 2) % 3;
  std::size_t sent[3] = {};
  std::size_t received[3] = {};
  sent[next] = received[previous] = 3;
  finish(tutti_all_to_all_uneven(world, mine.data(), sent, data.data(), received, TUTTI_INT32,
                                 &options));
  EXPECT_THAT(data, ElementsAre(10 * previous + 1, 10 * previous + 2, 10 * previous + 3));
  if (rank == 0) finish(tutti_send(world, mine.data(), 3, TUTTI_INT32, 2, &options));
  if (rank == 2) {
    finish(tutti_receive(world, data.data(), 3, TUTTI_INT32, 0, &options));
    EXPECT_THAT(data, ElementsAre(1, 2, 3));
  }
  finish(tutti_barrier(world, &options));
}

TEST(CApi, RunsEveryCollectiveBlockingAndAsync) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    check_collectives(world, rank, false);
    check_collectives(world, rank, true);
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CApi, SplitsAndAllocates) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    EXPECT_STREQ(tutti_backend(world), "shm");
    EXPECT_EQ(tutti_local_rank(world), rank);
    EXPECT_EQ(tutti_local_size(world), 3);
    tutti_communicator* part = nullptr;
    EXPECT_OK(tutti_split(world, rank % 2, 0, &part));
    tutti_buffer* buffer = nullptr;
    ASSERT_EQ(tutti_allocate(part, 100000, TUTTI_FLOAT64, nullptr, &buffer), TUTTI_OK);
    auto* data = static_cast<double*>(tutti_buffer_data(buffer));
    data[99999] = rank + 1;
    EXPECT_OK(tutti_all_reduce(part, data, 100000, TUTTI_FLOAT64, TUTTI_SUM, nullptr));
    EXPECT_EQ(data[0], 0);
    EXPECT_EQ(data[99999], rank == 1 ? 2 : 4);
    EXPECT_OK(tutti_close(part));
    tutti_communicator_free(part);
    tutti_buffer_free(buffer);
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CApi, ReducerAveragesAndTellsWhatWasUsed) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    const tutti_gradient_info gradients[] = {{"w", 5, TUTTI_FLOAT32}, {nullptr, 2, TUTTI_FLOAT32}};
    tutti_reducer* reducer = nullptr;
    ASSERT_EQ(tutti_reducer_create(world, gradients, 2, nullptr, &reducer), TUTTI_OK);
    void* data = nullptr;
    ASSERT_EQ(tutti_reducer_gradient(reducer, 0, &data), TUTTI_OK);
    static_cast<float*>(data)[4] = static_cast<float>(3 * rank);
    EXPECT_OK(tutti_reducer_mark_ready(reducer, 0));
    EXPECT_EQ(tutti_reducer_mark_ready(reducer, 2), TUTTI_ERROR_INVALID_ARGUMENT);
    EXPECT_OK(tutti_reducer_wait(reducer));
    EXPECT_EQ(static_cast<float*>(data)[4], 3);
    int used[2] = {-1, -1};
    for (int index = 0; index < 2; ++index)
      EXPECT_OK(tutti_reducer_used(reducer, index, &used[index]));
    EXPECT_THAT(used, ElementsAre(1, 0));
    tutti_reducer_free(reducer);
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CApi, MismatchNamesTheRankAndTheCallSite) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    float data[4] = {};
    const tutti_call_options options = TUTTI_CALL_OPTIONS;
    EXPECT_EQ(tutti_all_reduce(world, data, rank == 1 ? 3 : 4, TUTTI_FLOAT32, TUTTI_SUM, &options),
              TUTTI_ERROR_MISMATCH);
    EXPECT_THAT(tutti_last_error(), HasSubstr("c_api_test.cpp:"));
    std::size_t count = 0;
    const int* ranks = tutti_last_error_ranks(&count);
    EXPECT_THAT(std::vector(ranks, ranks + count), ElementsAre(1));
  });
}

TEST(CApi, RanksMustAgreeOnALossySum) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    std::uint16_t zero = 0;
    tutti_call_options options = TUTTI_CALL_OPTIONS;
    options.lossy = rank == 1 ? 1 : 0;
    expect_failure(tutti_all_reduce(world, &zero, 1, TUTTI_BFLOAT16, TUTTI_SUM, &options),
                   TUTTI_ERROR_MISMATCH, "sum, lossy");
  });
}

TEST(CApi, SelectsMessagesByTagAndFromAnyRank) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    tutti_call_options options = TUTTI_CALL_OPTIONS;
    for (options.tag = 1; rank > 0 && options.tag <= 2; ++options.tag) {
      const int sent = 10 * rank + static_cast<int>(options.tag);
      EXPECT_OK(tutti_send(world, &sent, 1, TUTTI_INT32, 0, &options));
    }
    if (rank == 0) {
      int value = 0;
      int sender = -1;
      options.select_by_tag = 1;
      options.tag = 2;
      EXPECT_OK(tutti_receive(world, &value, 1, TUTTI_INT32, 1, &options));
      EXPECT_EQ(value, 12);
      EXPECT_OK(tutti_receive_any(world, &value, 1, TUTTI_INT32, &sender, &options));
      EXPECT_THAT(Ints({sender, value}), ElementsAre(2, 22));
      options.tag = 1;
      EXPECT_OK(tutti_receive(world, &value, 1, TUTTI_INT32, 2, &options));
      tutti_work* work = nullptr;
      options.work = &work;
      EXPECT_OK(tutti_receive_any(world, &value, 1, TUTTI_INT32, &sender, &options));
      EXPECT_OK(tutti_work_wait(work));
      EXPECT_THAT(Ints({sender, value}), ElementsAre(1, 11));
    }
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CApi, IgnoresThePaddingOfOlderOptions) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    tutti_call_options options = TUTTI_CALL_OPTIONS;
    constexpr std::size_t kOldEnd = offsetof(tutti_call_options, line) + sizeof(int);
    std::memset(reinterpret_cast<char*>(&options) + kOldEnd, 1, sizeof options - kOldEnd);
    options.struct_size = kOldEnd + 4;
    options.tag = rank;
    options.timeout_seconds = 60;
    int value = 0;
    if (rank == 0) {
      EXPECT_OK(tutti_send(world, &value, 1, TUTTI_INT32, 1, &options));
    }
    // One that selected by tag would pass over the message.
    EXPECT_EQ(rank == 1 ? tutti_receive(world, &value, 1, TUTTI_INT32, 0, &options)
                        : tutti_barrier(world, nullptr),
              TUTTI_ERROR_MISMATCH);
  });
}

TEST(CApi, ABackgroundSendEndsWhileItsCallerIsElsewhere) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    Ints data(4 << 20, rank);
    const std::string sign = shared_path("received");
    if (rank == 0) {
      tutti_work* work = nullptr;
      tutti_call_options options = TUTTI_CALL_OPTIONS;
      options.work = &work;
      options.background = 1;
      EXPECT_OK(tutti_send(world, data.data(), data.size(), TUTTI_INT32, 1, &options));
      EXPECT_TRUE(eventually([&] { return std::filesystem::exists(sign); }));
      EXPECT_OK(tutti_work_wait(work));
    } else if (rank == 1) {
      EXPECT_OK(tutti_receive(world, data.data(), data.size(), TUTTI_INT32, 0, nullptr));
      EXPECT_EQ(data.back(), 0);
      std::filesystem::create_directory(sign);
    }
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CApi, AWaitEndsEarlyAndACallbackTellsTheOutcome) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    struct Outcome {
      std::string error;
      std::atomic<int> status = -1;
    };
    const auto note = [](void* context, tutti_status status, const char* error) {
      static_cast<Outcome*>(context)->error = error != nullptr ? error : "none";
      static_cast<Outcome*>(context)->status = status;
    };
    tutti_work* work = nullptr;
    tutti_call_options options = TUTTI_CALL_OPTIONS;
    options.work = &work;
    int done = -1;
    // The others join only after rank 0's wait has ended.
    if (rank > 0) {
      EXPECT_OK(tutti_receive(world, &done, 1, TUTTI_INT32, 0, nullptr));
    }
    EXPECT_OK(tutti_barrier(world, &options));
    if (rank == 0) {
      EXPECT_OK(tutti_work_wait_for(work, 0.01, &done));
      EXPECT_EQ(done, 0);
      for (const int to : {1, 2}) EXPECT_OK(tutti_send(world, &done, 1, TUTTI_INT32, to, nullptr));
    }
    Outcome success;
    expect_refusal(tutti_work_on_done(work, nullptr, nullptr), "`callback` is NULL");
    EXPECT_OK(tutti_work_on_done(work, note, &success));
    ASSERT_TRUE(eventually([&] { return success.status == TUTTI_OK; }));
    EXPECT_EQ(success.error, "none");
    EXPECT_OK(tutti_work_wait_for(work, 60, &done));
    EXPECT_EQ(done, 1);
    EXPECT_OK(tutti_work_wait(work));

    EXPECT_OK(tutti_barrier(world, nullptr));
    Outcome failure;
    options.tag = rank;
    tutti_status status = tutti_barrier(world, &options);
    if (status == TUTTI_OK) {
      EXPECT_OK(tutti_work_on_done(work, note, &failure));
      ASSERT_TRUE(eventually([&] { return failure.status == TUTTI_ERROR_MISMATCH; }));
      EXPECT_THAT(failure.error, HasSubstr("ranks disagree"));
      status = tutti_work_wait(work);
    }
    EXPECT_EQ(status, TUTTI_ERROR_MISMATCH);
  });
}

TEST(CApi, StartsThroughTheProgramsOwnAllGather) {
  on_three_ranks([](tutti_communicator* channel, int rank) {
    tutti_init_options options = TUTTI_INIT_OPTIONS;
    options.all_gather_context = channel;
    options.all_gather = [](void* context, const void* mine, void* all, std::size_t bytes) -> int {
      auto* group = static_cast<tutti_communicator*>(context);
      return tutti_all_gather(group, mine, all, bytes, TUTTI_UINT8, nullptr);
    };
    tutti_communicator* world = nullptr;
    expect_refusal(tutti_init(&options, &world), "rank and size");
    options.rank = rank;
    options.size = 3;
    options.backend = "tcp";
    ASSERT_EQ(tutti_init(&options, &world), TUTTI_OK) << tutti_last_error();
    EXPECT_OK(tutti_close(channel));
    int sum = rank;
    EXPECT_OK(tutti_all_reduce(world, &sum, 1, TUTTI_INT32, TUTTI_SUM, nullptr));
    EXPECT_EQ(sum, 3);
    EXPECT_OK(tutti_close(world));
    tutti_communicator_free(world);

    options.all_gather = [](void*, const void*, void*, std::size_t) { return 7; };
    expect_failure(tutti_init(&options, &world), TUTTI_ERROR_STARTUP, "callback returned 7");
    options.all_gather = [](void*, const void*, void*, std::size_t) { return 0; };
    expect_failure(tutti_init(&options, &world), TUTTI_ERROR_STARTUP, "its own block");
    options.all_gather = [](void*, const void* mine, void* all, std::size_t bytes) {
      std::memset(all, 0xff, 3 * bytes);
      std::memcpy(all, mine, bytes);
      return 0;
    };
    options.rank = 0;
    expect_failure(tutti_init(&options, &world), TUTTI_ERROR_STARTUP, "garbled");
  });
}

TEST(CApi, HasTheLaunchersVersion) {
  EXPECT_EQ(run({program_path("tutti-run"), "--version"}).out, std::string(tutti_version()) + '\n');
}

TEST(CApi, EncryptWinsOverItsVariable) {
  tutti_communicator* world = nullptr;
  tutti_init_options options = TUTTI_INIT_OPTIONS;
  options.token = "short";
  options.encrypt = 1;
  EXPECT_NE(tutti_init(&options, &world), TUTTI_OK);
  EXPECT_THAT(tutti_last_error(), HasSubstr("TUTTI_ENCRYPT=1 needs"));
  setenv("TUTTI_ENCRYPT", "1", 1);
  options.encrypt = 0;
  EXPECT_NE(tutti_init(&options, &world), TUTTI_OK);
  options.encrypt = -1;
  EXPECT_EQ(tutti_init(&options, &world), TUTTI_OK);
  unsetenv("TUTTI_ENCRYPT");
  tutti_communicator_free(world);
}

TEST(CApi, RefusesBadArgumentsAndGoesOn) {
  tutti_communicator* world = nullptr;
  tutti_init_options options = TUTTI_INIT_OPTIONS;
  options.backend = "pigeon";
  EXPECT_NE(tutti_init(&options, &world), TUTTI_OK);
  EXPECT_THAT(tutti_last_error(), HasSubstr("pigeon"));
  options.ports = "many";
  expect_refusal(tutti_init(&options, &world), "ports is \"many\"");
  options.struct_size = 0;
  expect_refusal(tutti_init(&options, &world), "struct_size");
  expect_refusal(tutti_init(nullptr, nullptr), "`world` is NULL");
  expect_refusal(tutti_barrier(nullptr, nullptr), "`group` is NULL");
  expect_refusal(tutti_work_wait(nullptr), "`work` is NULL");
  EXPECT_EQ(tutti_rank(nullptr), -1);

  // An older caller's struct ends before the bad field.
  options.struct_size = offsetof(tutti_init_options, backend);
  ASSERT_EQ(tutti_init(&options, &world), TUTTI_OK);
  int value = 7;
  tutti_buffer* buffer = nullptr;
  expect_refusal(tutti_all_reduce(world, &value, 1, 99, TUTTI_SUM, nullptr), "no element type");
  expect_refusal(tutti_all_reduce(world, &value, 1, TUTTI_INT32, -1, nullptr), "no operation");
  expect_refusal(tutti_all_reduce(world, &value, 1, TUTTI_INT32, TUTTI_MEAN, nullptr), "int32");
  expect_refusal(tutti_all_reduce(world, nullptr, 1, TUTTI_INT32, TUTTI_SUM, nullptr), "null");
  expect_refusal(tutti_allocate(world, SIZE_MAX, TUTTI_INT32, nullptr, &buffer), "too large");
  EXPECT_OK(tutti_all_reduce(world, &value, 1, TUTTI_INT32, TUTTI_SUM, nullptr));
  EXPECT_EQ(value, 7);
  EXPECT_OK(tutti_abort(world, "enough"));
  EXPECT_EQ(tutti_barrier(world, nullptr), TUTTI_ERROR_ABORTED);
  EXPECT_THAT(tutti_last_error(), HasSubstr("enough"));
  tutti_communicator_free(world);
}

}  // namespace
}  // namespace tutti::test
