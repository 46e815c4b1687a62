#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include <tutti/sampler.h>
#include <tutti/tutti_data.h>

#include "tests/c_api/job.h"

namespace tutti::test {
namespace {

using ::testing::ElementsAre;
using Indices = std::vector<std::size_t>;

Indices next_batch(tutti_sampler* sampler) {
  const std::size_t* indices = nullptr;
  std::size_t count = 0;
  EXPECT_OK(tutti_sampler_next(sampler, &indices, &count));
  return {indices, indices + count};
}

TEST(CReducer, LeavesTheMeanInTheCallersArray) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    const tutti_gradient_info infos[] = {
        {"all", 2, TUTTI_FLOAT32}, {"one", 1, TUTTI_FLOAT32}, {"none", 1, TUTTI_FLOAT32}};
    tutti_reducer* reducer = nullptr;
    ASSERT_EQ(tutti_reducer_create(world, infos, 3, nullptr, &reducer), TUTTI_OK);
    std::vector<float> flat(5);
    EXPECT_OK(tutti_reducer_bind(reducer, 0, flat.data()));
    EXPECT_OK(tutti_reducer_bind(reducer, 1, &flat[2]));
    EXPECT_OK(tutti_reducer_bind(reducer, 2, &flat[3]));
    expect_refusal(tutti_reducer_bind(reducer, 3, flat.data()), "no gradient 3");
    expect_refusal(tutti_reducer_bind(reducer, 0, nullptr), "`data` is NULL");
    void* place = nullptr;
    EXPECT_OK(tutti_reducer_gradient(reducer, 1, &place));
    EXPECT_EQ(place, &flat[2]);

    for (int step = 0; step < 3; ++step) {
      std::ranges::fill(flat, static_cast<float>(3 * rank + 3));
      EXPECT_OK(tutti_reducer_mark_ready(reducer, 0));
      expect_failure(tutti_reducer_bind(reducer, 0, &flat[1]), TUTTI_ERROR_INVALID_STATE,
                     "cannot move");
      if (rank == step) {
        EXPECT_OK(tutti_reducer_mark_ready(reducer, 1));
      }
      EXPECT_OK(tutti_reducer_wait(reducer));
      EXPECT_THAT(flat, ElementsAre(6, 6, step + 1, 0, 3 * rank + 3));
    }
    tutti_reducer_free(reducer);
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CSampler, DealsAsTheCppSamplerDoes) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    for (const SamplerOptions& chosen : std::vector<SamplerOptions>{{.seed = 5},
                                                                    {.shuffle = false},
                                                                    {.drop_last = true},
                                                                    {.exact = true},
                                                                    {.constant_memory = true}}) {
      const tutti_sampler_options options = {sizeof options,  chosen.seed,
                                             !chosen.shuffle, chosen.drop_last,
                                             chosen.exact,    chosen.constant_memory};
      tutti_sampler* sampler = nullptr;
      ASSERT_EQ(tutti_sampler_create(world, 13, 2, &options, &sampler), TUTTI_OK);
      DistributedSampler model(rank, 3, 13, chosen);
      EXPECT_EQ(tutti_sampler_steps_per_epoch(sampler), model.steps_per_epoch(2));
      tutti_sampler_state state{};
      while (model.epoch() < 2) {
        for (const IndexBatch& batch : model.batches(2)) {
          EXPECT_EQ(next_batch(sampler), Indices(batch.indices.begin(), batch.indices.end()));
        }
        EXPECT_OK(tutti_sampler_get_state(sampler, &state));
        EXPECT_EQ((SamplerState{state.seed, state.epoch, state.cursor}), model.state());
      }
      tutti_sampler_free(sampler);
    }
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CSampler, GoesOnFromAStateAndRefusesWhatHasNoBatch) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    tutti_sampler_options options = TUTTI_SAMPLER_OPTIONS;
    options.in_order = options.drop_last = 1;
    tutti_sampler* sampler = nullptr;
    ASSERT_EQ(tutti_sampler_create(world, 12, 1, &options, &sampler), TUTTI_OK);
    EXPECT_THAT(next_batch(sampler), ElementsAre(rank));
    tutti_sampler_state state = {0, 4, 6};
    EXPECT_OK(tutti_sampler_set_state(sampler, &state));
    EXPECT_THAT(next_batch(sampler), ElementsAre(6 + rank));
    state.cursor = 12;
    EXPECT_OK(tutti_sampler_set_state(sampler, &state));
    EXPECT_THAT(next_batch(sampler), ElementsAre(rank));
    EXPECT_OK(tutti_sampler_get_state(sampler, &state));
    EXPECT_EQ(state.epoch, 5);
    state.cursor = 13;
    expect_refusal(tutti_sampler_set_state(sampler, &state), "cursor 13");
    tutti_sampler_free(sampler);

    expect_refusal(tutti_sampler_create(world, 12, 0, nullptr, &sampler), "at least 1");
    expect_failure(tutti_sampler_create(world, 12, 1 + rank, nullptr, &sampler),
                   TUTTI_ERROR_MISMATCH, "same batch size");
    ASSERT_EQ(tutti_sampler_create(world, 2, 1, &options, &sampler), TUTTI_OK);
    const std::size_t* indices = nullptr;
    std::size_t count = 0;
    expect_failure(tutti_sampler_next(sampler, &indices, &count), TUTTI_ERROR_INVALID_STATE,
                   "has no batch");
    tutti_sampler_free(sampler);
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CSampler, HasOneBatchForAStepAfterALoss) {
  setenv("TUTTI_MIN_RANKS", "2", 1);
  const auto lose_one = [](tutti_communicator* world, int rank) {
    tutti_status status = tutti_barrier(world, nullptr);
    if (rank == 2) std::_Exit(0);
    if (status == TUTTI_OK) status = tutti_barrier(world, nullptr);
    EXPECT_EQ(status, TUTTI_ERROR_RANK_LOST);
    tutti_communicator* rest = nullptr;
    ASSERT_EQ(tutti_regroup(world, &rest), TUTTI_OK) << tutti_last_error();
    ASSERT_EQ(tutti_size(rest), 2);
    tutti_sampler_options options = TUTTI_SAMPLER_OPTIONS;
    options.in_order = 1;
    tutti_sampler* sampler = nullptr;
    ASSERT_EQ(tutti_sampler_create(rest, 12, 2, &options, &sampler), TUTTI_OK);
    EXPECT_THAT(next_batch(sampler), ElementsAre(rank, 2 + rank));
    tutti_sampler_free(sampler);
    EXPECT_OK(tutti_close(rest));
    tutti_communicator_free(rest);
  };
  on_three_ranks(lose_one, 2);
  unsetenv("TUTTI_MIN_RANKS");
}

TEST(CCheckpoint, RestoresTensorsAndTheSampler) {
  on_three_ranks([](tutti_communicator* world, int rank) {
    const std::string path = shared_path("run.safetensors");
    std::vector<float> weights(6, static_cast<float>(rank + 1));
    const std::size_t shape[] = {2, 3};
    tutti_sampler* sampler = nullptr;
    tutti_checkpoint* checkpoint = nullptr;
    ASSERT_EQ(tutti_sampler_create(world, 100, 4, nullptr, &sampler), TUTTI_OK);
    ASSERT_EQ(tutti_checkpoint_create(world, nullptr, &checkpoint), TUTTI_OK);
    EXPECT_OK(tutti_checkpoint_add(checkpoint, "w", weights.data(), shape, 2, TUTTI_FLOAT32, 0));
    EXPECT_OK(tutti_checkpoint_add_sampler(checkpoint, "sampler", sampler));

    int found = -1;
    EXPECT_OK(tutti_checkpoint_load(checkpoint, path.c_str(), &found));
    EXPECT_EQ(found, 0);
    expect_failure(tutti_checkpoint_load(checkpoint, path.c_str(), nullptr), TUTTI_ERROR_IO, path);
    next_batch(sampler);
    EXPECT_OK(tutti_checkpoint_save(checkpoint, path.c_str()));
    const Indices second = next_batch(sampler);
    weights[5] = 9;
    EXPECT_OK(tutti_checkpoint_load(checkpoint, path.c_str(), &found));
    EXPECT_EQ(found, 1);
    EXPECT_EQ(weights, std::vector<float>(6, 1));
    EXPECT_EQ(next_batch(sampler), second);

    tutti_sampler_free(sampler);
    EXPECT_OK(tutti_checkpoint_save(checkpoint, path.c_str()));
    EXPECT_THAT(SafetensorsFile(path).info("w").shape, ElementsAre(2, 3));
    tutti_checkpoint_free(checkpoint);
    EXPECT_OK(tutti_close(world));
  });
}

TEST(CCheckpoint, HonoursItsOptionsAndRefusesBadTensors) {
  on_three_ranks([](tutti_communicator* world, int /*rank*/) {
    const std::string path = shared_path("run.safetensors");
    float value = NAN;
    const auto with = [&](const char* name, tutti_checkpoint_options options, bool saves) {
      options.struct_size = sizeof options;
      tutti_checkpoint* checkpoint = nullptr;
      EXPECT_OK(tutti_checkpoint_create(world, &options, &checkpoint));
      EXPECT_OK(tutti_checkpoint_add(checkpoint, name, &value, nullptr, 0, TUTTI_FLOAT32, 0));
      const tutti_status status = saves ? tutti_checkpoint_save(checkpoint, path.c_str())
                                        : tutti_checkpoint_load(checkpoint, path.c_str(), nullptr);
      tutti_checkpoint_free(checkpoint);
      return status;
    };
    EXPECT_NE(with("old", {0, 1, 0, 0}, true), TUTTI_OK);
    EXPECT_OK(with("old", {}, true));
    expect_failure(with("new", {0, 0, 1, 0}, false), TUTTI_ERROR_MISMATCH, "old");
    expect_failure(with("new", {0, 0, 0, 1}, false), TUTTI_ERROR_MISMATCH, "new");
    EXPECT_OK(with("new", {0, 0, 1, 1}, false));

    tutti_checkpoint* list = nullptr;
    ASSERT_EQ(tutti_checkpoint_create(world, nullptr, &list), TUTTI_OK);
    const std::size_t huge[] = {SIZE_MAX, 2};
    expect_refusal(tutti_checkpoint_add(list, "w", &value, huge, 2, TUTTI_INT8, 0), "too large");
    expect_refusal(tutti_checkpoint_add(list, "w", &value, nullptr, 1, TUTTI_INT8, 0), "`shape`");
    expect_refusal(tutti_checkpoint_add(list, "w", nullptr, huge, 0, TUTTI_INT8, 0), "`data`");
    expect_refusal(tutti_checkpoint_add(list, nullptr, &value, huge, 0, TUTTI_INT8, 0), "`name`");
    expect_refusal(tutti_checkpoint_save(list, nullptr), "`path`");
    tutti_checkpoint_free(list);
    EXPECT_OK(tutti_close(world));
  });
}

}  // namespace
}  // namespace tutti::test
