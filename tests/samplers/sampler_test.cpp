#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>

#include <nlohmann/json.hpp>

#include <tutti/sampler.h>

#include "tests/support/errors.h"
#include "tests/support/paths.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using Indices = std::vector<std::size_t>;

/// The rest of the epoch, or only so many steps.
Indices take(DistributedSampler& sampler, std::size_t batch_size, int steps = -1) {
  Indices all;
  for (const IndexBatch& batch : sampler.batches(batch_size)) {
    all.insert(all.end(), batch.indices.begin(), batch.indices.end());
    if (batch.ends_step && --steps == 0) break;
  }
  return all;
}

Indices ascending(std::size_t size) {
  Indices all(size);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Indices sorted(Indices indices) {
  std::ranges::sort(indices);
  return indices;
}

TEST(Sampler, MatchesPyTorchs_reference) {
  const char* folder = std::getenv("TUTTI_REFERENCE_DIR");
  const auto reference = nlohmann::json::parse(read_file(folder != nullptr && *folder != '\0'
                                                             ? std::string(folder) + "/sampler.json"
                                                             : data_path("sampler.json")));
  for (const std::string kind : {"cases", "prefix_cases"}) {
    ASSERT_FALSE(reference.at(kind).empty());
    for (const auto& item : reference.at(kind)) {
      const int world_size = item.at("world_size");
      for (int rank = 0; rank < world_size; ++rank) {
        DistributedSampler sampler(
            rank, world_size, item.at("size").get<std::size_t>(),
            {.shuffle = item.at("shuffle"), .drop_last = item.at("drop_last")});
        sampler.set_state({.seed = item.at("seed"), .epoch = item.at("epoch")});
        Indices got = take(sampler, 7);
        EXPECT_EQ(got.size(), item.at("num_samples").get<std::size_t>());
        if (kind == "prefix_cases") got.resize(16);
        EXPECT_EQ(got, item.at("indices").at(rank).get<Indices>()) << item.at("size");
      }
    }
  }
}

// It takes 820 MiB and several seconds: run it with --gtest_also_run_disabled_tests.
TEST(Sampler, DISABLED_MatchesPyTorchWhereItDraws64Bits) {
  DistributedSampler sampler(0, 1, 214'748'364, {.seed = 5});
  EXPECT_EQ(take(sampler, 4, 1), (Indices{91'252'029, 200'188'117, 89'143'689, 193'777'243}));
}

TEST(Sampler, MovesToTheNextEpochByItself) {
  DistributedSampler sampler(0, 1, 10, {.seed = 41});
  const Indices first = take(sampler, 3);
  EXPECT_EQ(sampler.epoch(), 1);
  EXPECT_NE(first, (Indices{2, 6, 1, 8, 4, 5, 0, 9, 3, 7}));
  EXPECT_EQ(take(sampler, 3, 2), (Indices{2, 6, 1, 8, 4, 5}));
  EXPECT_EQ(sampler.state(), (SamplerState{41, 1, 6}));
  EXPECT_EQ(take(sampler, 100), (Indices{0, 9, 3, 7}));
  EXPECT_EQ(sampler.state(), (SamplerState{41, 2, 0}));
}

TEST(Sampler, ExactModeGivesEachSampleOnceInEquallyManySteps) {
  for (const std::size_t size : {0, 2, 9, 20, 21}) {
    Indices all;
    for (int rank = 0; rank < 5; ++rank) {
      DistributedSampler sampler(rank, 5, size, {.exact = true});
      std::size_t steps = 0;
      for (const IndexBatch& batch : sampler.batches(2)) {
        all.insert(all.end(), batch.indices.begin(), batch.indices.end());
        ++steps;
      }
      EXPECT_EQ(steps, (size + 9) / 10);
      EXPECT_EQ(steps, sampler.steps_per_epoch(2));
    }
    EXPECT_EQ(sorted(all), ascending(size));
  }
}

TEST(Sampler, ResumingAtAnotherRankCountSkipsNothingAndRepeatsOnlyPadding) {
  constexpr std::size_t kSize = 47;
  for (int before = 1; before <= 4; ++before) {
    for (int after = 1; after <= 5; ++after) {
      for (int steps = 1; steps * 3 * before < static_cast<int>(kSize); ++steps) {
        Indices seen;
        SamplerState state;
        for (int rank = 0; rank < before; ++rank) {
          DistributedSampler sampler(rank, before, kSize);
          std::ranges::copy(take(sampler, 3, steps), std::back_inserter(seen));
          state = sampler.state();
        }
        for (int rank = 0; rank < after; ++rank) {
          DistributedSampler sampler(rank, after, kSize);
          sampler.set_state(state);
          std::ranges::copy(take(sampler, 3), std::back_inserter(seen));
        }
        EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), kSize);
        EXPECT_LT(seen.size(), kSize + after);
      }
    }
  }
}

TEST(Sampler, VirtualRanksGetTheBatchesOfRealOnes) {
  for (const std::vector<int>& blocks :
       {std::vector{8}, {4, 4}, {3, 3, 2}, {2, 2, 2, 1, 1}, std::vector(8, 1)}) {
    const auto processes = static_cast<int>(blocks.size());
    for (int process = 0, first = 0; process < processes; first += blocks[process++]) {
      DistributedSampler sampler(process, processes, 101, {.virtual_ranks = 8});
      const int block = blocks[process];
      std::map<int, Indices> by_rank;
      int count = 0;
      for (const IndexBatch& batch : sampler.batches(3)) {
        EXPECT_EQ(batch.rank, first + count % block);
        EXPECT_EQ(batch.ends_step, ++count % block == 0);
        EXPECT_EQ(sampler.state().cursor, std::min(101, count / block * 24));
        std::ranges::copy(batch.indices, std::back_inserter(by_rank[batch.rank]));
      }
      EXPECT_EQ(std::ssize(by_rank), block);
      for (const auto& [rank, indices] : by_rank) {
        DistributedSampler real(rank, 8, 101);
        EXPECT_EQ(indices, take(real, 3));
      }
    }
  }
}

TEST(Sampler, ConstantMemoryShuffleIsAPermutationThatChangesEachEpoch) {
  for (const std::size_t size : {1, 2, 3, 255, 256, 257, 5000}) {
    DistributedSampler sampler(0, 1, size, {.constant_memory = true});
    const Indices first = take(sampler, 64);
    EXPECT_EQ(sorted(first), ascending(size));
    EXPECT_TRUE(size < 10 || first != take(sampler, 64));
  }
}

TEST(Sampler, ConstantMemoryShuffleKeepsTheReleasedOrder) {
  DistributedSampler sampler(0, 1, 1000, {.seed = 7, .constant_memory = true});
  EXPECT_EQ(take(sampler, 8, 1), (Indices{155, 219, 393, 722, 182, 420, 976, 951}));
}

TEST(Sampler, ConstantMemoryShuffleSpreadsEvenlyOverATrillionItems) {
  constexpr std::size_t kSize = 1'000'000'000'000;
  DistributedSampler sampler(3, 8, kSize, {.constant_memory = true});
  std::array<int, 10> tenths{};
  for (const std::size_t index : take(sampler, 10'000, 1)) ++tenths.at(index / (kSize / 10));
  for (const int count : tenths) EXPECT_NEAR(count, 1000, 120);  // Four standard deviations.
}

TEST(Sampler, RefusesWhatCannotWork) {
  const auto refuses = [](std::string_view cause, int rank, std::size_t size,
                          SamplerOptions options) {
    expect_error(ErrorKind::InvalidArgument, {cause},
                 [&] { DistributedSampler(rank, 2, size, options).batches(0); });
  };
  refuses("no rank 2", 2, 10, {});
  refuses("drop_last", 0, 10, {.drop_last = true, .exact = true});
  refuses("too few for 2 processes", 0, 10, {.virtual_ranks = 1});
  refuses("constant_memory", 0, 10'000'000'000, {});
  refuses("batch size", 0, 10, {});

  DistributedSampler sampler(0, 1, 10);
  expect_error(ErrorKind::InvalidArgument, {"cursor 11"},
               [&] { sampler.set_state({.cursor = 11}); });
  expect_error(ErrorKind::InvalidState, {"moved on"}, [&] {
    for (const IndexBatch& batch : sampler.batches(2))
      sampler.set_state({.seed = batch.indices[0]});
  });
}

TEST(Sampler, SeedsThatDifferBetweenRanksAreAnError) {
  on_ranks(3, [](Communicator& world) {
    const Error error = expect_error(
        ErrorKind::Mismatch, {"ranks 0-1", "size 10, seed 0", "rank 2", "size 10, seed 5"},
        [&] { DistributedSampler(world, 10, {.seed = world.rank() == 2 ? 5U : 0U}); });
    EXPECT_EQ(error.ranks(), std::vector{2});
  });
}

TEST(Sampler, CheckpointRestoresItsPlaceAndRefusesOtherData) {
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    const auto checkpoint_of = [&](DistributedSampler& sampler) {
      Checkpoint checkpoint(world);
      checkpoint.add("sampler", sampler);
      return checkpoint;
    };
    DistributedSampler sampler(world, 50, {.seed = ~std::uint64_t{0}});
    take(sampler, 4);
    take(sampler, 4, 3);
    checkpoint_of(sampler).save(scratch.path("a"));

    DistributedSampler resumed(world, 50);
    checkpoint_of(resumed).load(scratch.path("a"));
    EXPECT_EQ(resumed.state(), (SamplerState{~std::uint64_t{0}, 1, 24}));
    EXPECT_EQ(take(resumed, 4), take(sampler, 4));

    DistributedSampler larger(world, 51);
    expect_error(ErrorKind::Mismatch, {"50 samples", "has 51"},
                 [&] { checkpoint_of(larger).load(scratch.path("a")); });
    EXPECT_EQ(larger.state(), SamplerState{});
    DistributedSampler unshuffled(world, 50, {.shuffle = false});
    expect_error(ErrorKind::Mismatch, {"another order"},
                 [&] { checkpoint_of(unshuffled).load(scratch.path("a")); });
  });
}

}  // namespace
}  // namespace tutti::test
