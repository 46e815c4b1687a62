// Receives that select their message by its tag, from one rank or from any.
#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "tests/backends/each_path.h"
#include "tests/support/errors.h"

namespace tutti::test {
namespace {

class Selecting : public OnEachPath {};
INSTANTIATE_TEST_SUITE_P(, Selecting, kPaths, [](const auto& test) { return test.param; });

CallOptions selecting(std::uint64_t tag) { return {.tag = tag, .select_by_tag = true}; }

TEST_P(Selecting, MessagesOfAnySizeAreTakenInAnyOrder) {
  constexpr int kRanks = 3;
  constexpr int kTags = 12;
  const auto contents = [](int sender, int tag) {
    std::vector<int> message(tag == 0 ? 0 : std::size_t{1} << (tag * 7 % 21));
    std::iota(message.begin(), message.end(), 100 * sender + tag);
    return message;
  };
  BareJob job = make_job(kRanks);
  job.start_all([&](Communicator& world) {
    std::vector<std::pair<int, int>> order;
    for (int peer = 0; peer < kRanks; ++peer) {
      for (int tag = 0; tag < kTags; ++tag) order.emplace_back(peer, tag);
    }
    std::vector<std::vector<int>> sent;
    std::vector<Work> sends;
    for (const auto& [peer, tag] : order) {
      sent.push_back(contents(world.rank(), tag));
      sends.push_back(world.send_async(sent.back(), peer, {.tag = std::uint64_t(tag)}));
    }
    std::ranges::shuffle(order, std::mt19937(world.rank()));
    for (const auto& [peer, tag] : order) {
      std::vector<int> message(contents(peer, tag).size());
      world.receive(message, peer, selecting(tag));
      EXPECT_TRUE(message == contents(peer, tag));
    }
    world.close();
  });
  job.expect_success();
}

TEST_P(Selecting, ALaterReceiveMayFinishFirstAndEqualTagsKeepTheirOrder) {
  BareJob job = make_job(2);
  job.start_all([](Communicator& world) {
    std::array values = {10, 20, 30, 40};
    if (world.rank() == 0) {
      world.send({&values[2], 1}, 1, {.tag = 2});
      world.barrier();
      for (const int index : {0, 1}) world.send({&values[index], 1}, 1, {.tag = 1});
      world.send({&values[3], 1}, 1);
    } else {
      values = {};
      Work first = world.receive_async({&values[0], 1}, 0, selecting(1));
      Work second = world.receive_async({&values[1], 1}, 0, selecting(1));
      world.receive({&values[2], 1}, 0, selecting(2));
      EXPECT_FALSE(first.test());
      world.barrier();
      second.wait();
      first.wait();
      world.receive({&values[3], 1}, 0);
      EXPECT_EQ(values, (std::array{10, 20, 30, 40}));
    }
    world.close();
  });
  job.expect_success();
}

TEST_P(Selecting, AnyRankIsServedEvenLongAfterAnotherHasLeft) {
  BareJob job = make_job(3);
  job.start_all([](Communicator& world) {
    int value = 7 * world.rank();
    // Longer than TCP takes to call a closed connection broken.
    if (world.rank() == 1) std::this_thread::sleep_for(Seconds(4));
    if (world.rank() != 0) return world.send({&value, 1}, 0, {.tag = 5});
    for (const int sender : {2, 1}) {
      EXPECT_EQ(world.receive_any({&value, 1}, {.tag = 5}), sender);
      EXPECT_EQ(value, 7 * sender);
    }
  });
  job.expect_success();
}

TEST_P(Selecting, NobodyWaitsForATagThatDepartedRanksNeverSent) {
  for (const bool from_any : {false, true}) {
    BareJob job = make_job(3);
    job.start_all([&](Communicator& world) {
      int value = 0;
      if (world.rank() != 0) return world.send({&value, 1}, 0, {.tag = 1});
      if (from_any) world.receive_any({&value, 1}, {.tag = 2});
      world.receive({&value, 1}, 2, selecting(2));
    });
    job[0].expect_error(ErrorKind::RankLost, from_any ? std::vector{1, 2} : std::vector{2},
                        {from_any ? "receive_any(int32[1], tag 2)" : "from 2, tag 2"});
  }
}

TEST_P(Selecting, AKeptMessageIsCheckedAndCountsAsLostUntilItIsTaken) {
  for (const bool takes_it : {true, false}) {
    BareJob job = make_job(2);
    job.start_all([&](Communicator& world) {
      std::vector<int> data(3);
      if (world.rank() == 0) {
        for (const unsigned tag : {1, 2}) world.send(data, 1, {.tag = tag});
      } else {
        world.receive(data, 0, selecting(2));
        if (takes_it) world.receive({data.data(), 2}, 0, selecting(1));
      }
      world.close();
    });
    job[1].expect_error(ErrorKind::Mismatch, {0, 1},
                        {takes_it ? "send(int32[3], to 1, tag 1)" : "never"});
  }
}

TEST_P(Selecting, RanksThatWaitForEachOtherOrTooLongAreNamed) {
  int value = 0;
  BareJob deadlock = make_job(2);
  deadlock.start_all(
      [&](Communicator& world) { world.receive({&value, 1}, 1 - world.rank(), selecting(3)); });
  deadlock[0].expect_error(ErrorKind::Mismatch, {0, 1}, {"ranks wait for each other"});

  BareJob late = make_job(3);
  late.start_all([&](Communicator& world) {
    if (world.rank() != 0) return world.barrier();
    world.receive_any({&value, 1}, {.timeout = Seconds(0.3)});
  });
  late[0].expect_error(ErrorKind::Timeout, {1, 2}, {"receive_any("});
}

}  // namespace
}  // namespace tutti::test
