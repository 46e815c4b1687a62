// Ranks that disagree.
#include <thread>

#include <gtest/gtest.h>

#include "tests/backends/each_path.h"
#include "tests/support/errors.h"

namespace tutti::test {
namespace {

class Mismatch : public OnEachPath {
 protected:
  /// Rank 1 of 3 makes the odd call. Small and large calls travel by different paths.
  void expect_mismatch(const std::function<void(Communicator&, std::vector<float>&)>& usual,
                       const std::function<void(Communicator&, std::vector<float>&)>& odd,
                       std::initializer_list<std::string_view> words) {
    for (const std::size_t count : {6, 600'000}) {
      BareJob job = make_job(3);
      job.start_all([&](Communicator& world) {
        std::vector<float> data(count);
        (world.rank() == 1 ? odd : usual)(world, data);
      });
      for (int rank = 0; rank < 3; ++rank) job[rank].expect_error(ErrorKind::Mismatch, {1}, words);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Mismatch, kPaths, [](const auto& test) { return test.param; });

void sum(Communicator& world, std::vector<float>& data) { world.all_reduce(data); }

TEST_P(Mismatch, ShowsBothCallsWithTheirSites) {
  BareJob job = make_job(4);
  const int line = __LINE__;
  job.start_all([](Communicator& world) {
    std::vector<float> data(1024);
    world.barrier();
    if (world.rank() != 1) return world.all_reduce(data);
    world.broadcast(data, 0, {.site = {"src/eval.cpp", 31}});
  });
  const std::string message =
      "tutti: ranks disagree on collective 2\n"
      "  ranks 0, 2-3  all_reduce(float32[1024], sum)  at mismatch_test.cpp:" +
      std::to_string(line + 4) +
      "\n  rank 1        broadcast(float32[1024], root 0)  at eval.cpp:31\n"
      "Every rank must make the same collective calls in the same order.";
  for (int rank = 0; rank < 4; ++rank) job[rank].expect_error(ErrorKind::Mismatch, {1}, {message});
}

TEST_P(Mismatch, InCollective) {
  expect_mismatch(sum, [](auto& world, auto&) { world.barrier(); }, {"all_reduce(", "barrier()"});
  expect_mismatch(sum, [](auto& world, auto&) { world.close(); }, {"close()"});
  expect_mismatch(sum, [](auto& world, auto&) { world.split(0); }, {"split()"});
}

TEST_P(Mismatch, InCount) {
  expect_mismatch(sum, [](auto& world, auto& data) { world.all_reduce(std::span(data).first(0)); },
                  {"float32[0]", "float32[6"});
  expect_mismatch([](auto& world, auto& data) { world.template allocate<float>(data.size()); },
                  [](auto& world, auto&) { world.template allocate<float>(5); },
                  {"allocate(float32[5])"});
}

TEST_P(Mismatch, InType) {
  expect_mismatch(sum,
                  [](auto& world, auto& data) {
                    world.all_reduce(View(data.data(), data.size(), DType::Int32));
                  },
                  {"float32", "int32"});
}

TEST_P(Mismatch, InOperation) {
  expect_mismatch(sum,
                  [](auto& world, auto& data) { world.all_reduce_async(data, Op::Max).wait(); },
                  {"sum", "max"});
}

TEST_P(Mismatch, InRoot) {
  expect_mismatch([](auto& world, auto& data) { world.broadcast(data, 0); },
                  [](auto& world, auto& data) { world.broadcast(data, 1); }, {"root 0", "root 1"});
}

TEST_P(Mismatch, InTag) {
  expect_mismatch(sum, [](auto& world, auto& data) { world.all_reduce(data, Op::Sum, {.tag = 7}); },
                  {"tag 7"});
}

TEST_P(Mismatch, InUnevenCounts) {
  const auto gather = [](const std::vector<std::size_t>& counts) {
    return [=](Communicator& world, std::vector<float>& data) {
      std::vector<float> all(6);
      world.all_gather_uneven(std::span(data).first(counts[world.rank()]), all, counts);
    };
  };
  expect_mismatch(gather({1, 2, 3}), gather({3, 2, 1}), {"float32[1, 2, 3]", "float32[3, 2, 1]"});

  BareJob job = make_job(3);
  job.start_all([](Communicator& world) {
    const std::vector<std::size_t> sent = {1, 1, 1};
    const std::vector<std::size_t> expected = {1, world.rank() == 2 ? 2U : 1U, 1};
    std::vector<int> input(3);
    std::vector<int> output(2 + expected[1]);
    world.all_to_all_uneven(input, sent, output, expected);
  });
  for (int rank = 0; rank < 3; ++rank) {
    job[rank].expect_error(ErrorKind::Mismatch, {1, 2},
                           {"Rank 1 sends 1 elements to rank 2, which expects 2"});
  }
}

TEST_P(Mismatch, BetweenASendAndItsReceive) {
  BareJob job = make_job(3);
  job.start_all([](Communicator& world) {
    std::vector<int> data(4 + world.rank());
    if (world.rank() == 0) world.send(data, 2);
    if (world.rank() == 2) world.receive(data, 0);
    world.barrier();
  });
  for (int rank = 0; rank < 3; ++rank) {
    job[rank].expect_error(
        ErrorKind::Mismatch, {0, 2},
        {"send(int32[4], to 2)  at mismatch_test.cpp", "receive(int32[6], from 0)"});
  }
}

TEST_P(Mismatch, BetweenAReceiveAndACallThatWaitsForIt) {
  expect_mismatch(sum, [](auto& world, auto& data) { world.receive(data, 2); },
                  {"wait for each other", "all_reduce(", "receive("});

  BareJob job = make_job(2);
  job.start_all([](Communicator& world) {
    std::vector<int> data(1);
    world.receive_async(data, 1 - world.rank()).wait();
  });
  for (const int rank : {0, 1})
    job[rank].expect_error(ErrorKind::Mismatch, {0, 1}, {"from 0", "from 1"});
}

TEST_P(Mismatch, IsNotSuspectedOfASenderThatCanGoOn) {
  BareJob job = make_job(3);
  job.start_all([](Communicator& world) {
    const auto a_while = std::chrono::milliseconds(600);
    std::vector<int> data = {world.rank()};
    if (world.rank() == 0) {  // It polls a collective, and then blocks in one that rank 1 has made.
      Work barrier = world.barrier_async();
      for (const auto end = Clock::now() + a_while; Clock::now() < end;)
        ASSERT_FALSE(barrier.test());
      world.send(data, 1);
      barrier.wait();
      world.send(data, 1);
    } else if (world.rank() == 1) {
      world.receive(data, 0);
      const Work barrier = world.barrier_async();
      world.receive(data, 0);
      EXPECT_EQ(data[0], 0);
    } else {
      std::this_thread::sleep_for(2 * a_while);
      world.barrier();
    }
  });
  job.expect_success();
}

TEST_P(Mismatch, AMessageThatIsNeverReceived) {
  BareJob job = make_job(3);
  job.start_all([](Communicator& world) {
    const int message = 0;
    if (world.rank() == 0) world.send({&message, 1}, 2);
    world.close();
  });
  for (int rank = 0; rank < 3; ++rank)
    job[rank].expect_error(ErrorKind::Mismatch, {0, 2}, {"rank 2 never received 1 of"});
}

TEST_P(Mismatch, InASubGroupFailsTheJobAndLaterCalls) {
  BareJob job = make_job(4);
  job.start_all([](Communicator& world) {
    expect_error(ErrorKind::Mismatch, {"of a sub-group"}, [&] {
      const Communicator pair = world.split(world.rank() / 2);
      std::vector<int> data(world.rank() == 3 ? 2 : 1);
      pair.all_reduce(data);
      world.barrier();
    });
    world.barrier();
  });
  for (int rank = 0; rank < 4; ++rank) job[rank].expect_error(ErrorKind::Mismatch, {2, 3});
}

}  // namespace
}  // namespace tutti::test
