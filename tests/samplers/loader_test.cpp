#include <atomic>
#include <thread>

#include <gtest/gtest.h>

#include <tutti/loader.h>

#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

/// Sample i is ({i, -i}, 3i). Some take longer, so that workers finish out of order.
class Counting : public Dataset {
 public:
  explicit Counting(std::size_t size) : size_(size) {}

  std::size_t size() const override { return size_; }
  std::vector<Field> fields() const override { return {{DType::Float32, {2}}, {DType::Int32, {}}}; }

  void get(std::size_t index, std::span<const View> sample) const override {
    if (index == broken) throw std::out_of_range("this sample is broken");
    if (index % 7 == 0) std::this_thread::sleep_for(std::chrono::microseconds(300));
    sample[0].as<float>()[0] = static_cast<float>(index);
    sample[0].as<float>()[1] = -static_cast<float>(index);
    sample[1].as<int>()[0] = static_cast<int>(3 * index);
    ++reads;
  }

  std::size_t broken = -1;
  mutable std::atomic<int> reads = 0;

 private:
  std::size_t size_;
};

TEST(Loader, GivesTheSamplersBatchesWithAnyNumberOfWorkers) {
  const Counting data(203);
  for (const int workers : {0, 1, 2, 5, 64}) {
    DistributedSampler sampler(1, 2, data.size(), {.virtual_ranks = 4});
    DistributedSampler twin(1, 2, data.size(), {.virtual_ranks = 4});
    Loader loader(data, sampler,
                  {.batch_size = 4, .workers = workers, .prefetch = 1 + workers % 2});
    while (sampler.epoch() < 2) {
      const Batches<IndexBatch> plan = twin.batches(4);
      auto expected = plan.begin();
      for (const Batch& batch : loader.batches()) {
        ASSERT_TRUE(expected != plan.end());
        ASSERT_TRUE(std::ranges::equal(batch.indices, (*expected).indices));
        EXPECT_EQ(batch.rank, (*expected).rank);
        EXPECT_EQ(batch.fields[0].shape, (std::vector<std::int64_t>{std::ssize(batch.indices), 2}));
        for (std::size_t row = 0; row < batch.size(); ++row) {
          EXPECT_EQ(-batch.fields[0].data.as<float>()[2 * row + 1], batch.indices[row]);
          EXPECT_EQ(batch.fields[1].data.as<int>()[row], 3 * batch.indices[row]);
        }
        ++expected;
      }
      EXPECT_TRUE(expected == plan.end());
    }
  }
}

TEST(Loader, PrefetchesABoundedWayAndLeavesTheCursorAlone) {
  const Counting data(100);
  DistributedSampler sampler(0, 1, data.size(), {.shuffle = false});
  Loader loader(data, sampler, {.batch_size = 5, .workers = 2, .prefetch = 3});
  for (const Batch& batch : loader.batches()) {
    EXPECT_TRUE(eventually([&] { return data.reads == 5 + 2 * 3 * 5; }));
    EXPECT_EQ(batch.fields[1].data.as<int>()[4], 12) << "the batch in use is not overwritten";
    break;
  }
  EXPECT_EQ(data.reads, 35);
  EXPECT_EQ(sampler.state().cursor, 5U);
  const Batches<Batch> rest = loader.batches();
  EXPECT_EQ((*rest.begin()).indices.front(), 5U);
}

TEST(Loader, AWorkersErrorReachesTheCallerInPlaceOfItsBatch) {
  for (const int workers : {0, 3}) {
    Counting data(100);
    data.broken = 42;
    DistributedSampler sampler(0, 1, data.size(), {.shuffle = false});
    Loader loader(data, sampler, {.batch_size = 10, .workers = workers});
    std::size_t seen = 0;
    const auto run = [&] {
      for (const Batch& batch : loader.batches()) seen += batch.size();
    };
    EXPECT_THROW(run(), std::out_of_range);
    EXPECT_EQ(seen, 40U);
    data.broken = -1;
    run();
    EXPECT_EQ(seen, 100U);
  }
}

TEST(Loader, ARankWithNoSamplesGetsAnEmptyBatch) {
  const Counting data(2);
  DistributedSampler sampler(3, 4, data.size(), {.exact = true});
  std::vector<std::vector<std::int64_t>> shapes;
  for (const Batch& batch : Loader(data, sampler, {.batch_size = 8, .workers = 1}).batches()) {
    shapes.push_back(batch.fields[0].shape);
  }
  EXPECT_EQ(shapes, (std::vector<std::vector<std::int64_t>>{{0, 2}}));
}

TEST(Loader, RefusesASamplerOfAnotherSize) {
  const Counting data(5);
  DistributedSampler sampler(0, 1, 6);
  expect_error(ErrorKind::InvalidArgument, {"6 samples", "has 5"}, [&] { Loader(data, sampler); });
}

}  // namespace
}  // namespace tutti::test
