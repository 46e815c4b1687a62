// GradientReducer, without tensors.
#include <cmath>
#include <numeric>

#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using enum ErrorKind;
using ::testing::Each;
using ::testing::ElementsAre;

template <class T = float>
void write(const GradientReducer& reducer, std::size_t index, double first) {
  const std::span<T> gradient = reducer.gradient(index).as<T>();
  std::iota(gradient.begin(), gradient.end(), static_cast<T>(first));
}

template <class T = float>
void expect_from(const GradientReducer& reducer, std::size_t index, double first) {
  for (const T value : reducer.gradient(index).as<T>()) ASSERT_EQ(value, first++);
}

TEST(Reducer, AveragesWhateverTheOrderOfMarks) {
  for (const int size : {1, 2, 3, 4}) {
    on_ranks(size, [&](Communicator& world) {
      GradientReducer reducer(
          world, {{"a", 1}, {"b", 1001}, {"c", 5, DType::Float64}, {"d", 0}, {"e", 300}},
          {.bucket_bytes = 1000});
      EXPECT_EQ(reducer.bucket_count(), 4);
      for (int step = 0; step < 3; ++step) {
        const int first = 2 * world.rank() + step;
        for (const int index : {0, 1, 4}) write(reducer, index, first + 100 * index);
        write<double>(reducer, 2, first);
        for (int turn = 0; turn < 5; ++turn) reducer.mark_ready((turn + world.rank() + step) % 5);
        reducer.wait();
        for (const int index : {0, 1, 4})
          expect_from(reducer, index, size - 1 + step + 100 * index);
        expect_from<double>(reducer, 2, size - 1 + step);
      }
    });
  }
}

TEST(Reducer, VirtualRanksGiveTheBitsOfRealOnes) {
  constexpr int kRanks = 7;
  on_ranks(kRanks, [](Communicator& world) {
    // Values of all sizes, so that any other order of summation rounds differently.
    const auto gradient_of = [](int rank) {
      std::vector<float> values(1001);
      for (int at = 0; at < 1001; ++at) values[at] = std::sin(at + 0.7F * rank) * (1 << rank);
      return values;
    };
    std::vector<float> expected = gradient_of(world.rank());
    world.all_reduce(expected, Op::Mean);

    for (int size = 1; size <= kRanks; ++size) {
      const Communicator group = world.split(world.rank() < size ? 0 : 1);
      const int longer = kRanks % group.size();
      const int first = group.rank() * (kRanks / group.size()) + std::min(group.rank(), longer);
      const int turns = kRanks / group.size() + (group.rank() < longer ? 1 : 0);
      GradientReducer reducer(group, {{"a", 1001}}, {.virtual_ranks = kRanks});
      for (int step = 0; step < 2; ++step) {
        std::vector<float> gradient;
        for (int turn = 0; turn < turns; ++turn) {
          gradient = gradient_of(first + turn);
          reducer.mark_ready(0, gradient);
          reducer.wait();
        }
        EXPECT_EQ(gradient, expected) << "on " << group.size();
      }
    }
  });
}

TEST(Reducer, StartsBucketsInOrderAsSoonAsItCan) {
  on_ranks(2, [](Communicator& world) {
    std::vector<std::size_t> started;
    const auto hook = [&](const GradientBucket& bucket) {
      started.push_back(bucket.index);
      return Exchange{bucket.group.all_reduce_async(bucket.data, Op::Mean, bucket.options)};
    };
    GradientReducer reducer(world, {{"a", 9}, {"b", 9}, {"c", 9}},
                            {.bucket_bytes = 1, .comm_hook = hook});
    reducer.mark_ready(1);
    EXPECT_TRUE(started.empty());
    reducer.mark_ready(2);
    EXPECT_THAT(started, ElementsAre(0, 1));
    reducer.wait();
    EXPECT_THAT(started, ElementsAre(0, 1, 2));
  });
}

TEST(Reducer, CountsUnmarkedGradientsAsZerosAndCopiesBack) {
  on_ranks(2, [](Communicator& world) {
    GradientReducer reducer(world, {{"some", 2}, {"none", 2}});
    std::vector<float> own = {2, 6};
    for (const int index : {0, 1}) write(reducer, index, 50);
    if (world.is_main()) reducer.mark_ready(0, own);
    reducer.wait();
    EXPECT_TRUE(reducer.used(0));
    EXPECT_FALSE(reducer.used(1));
    EXPECT_THAT(reducer.gradient(0).as<float>(), ElementsAre(1, 3));
    EXPECT_THAT(reducer.gradient(1).as<float>(), Each(0));
    EXPECT_EQ(own[1], world.is_main() ? 3 : 6);
  });
}

TEST(Reducer, Compresses) {
  on_ranks(2, [](Communicator& world) {
    for (const auto& [type, rounded] :
         {std::pair(DType::Float16, 60000), {DType::BFloat16, 59904}}) {
      GradientReducer reducer(world, {{"a", 2}}, {.compression = type});
      std::vector<float> own = {60001, static_cast<float>(world.rank())};
      reducer.mark_ready(0, own);
      reducer.wait();
      EXPECT_THAT(own, ElementsAre(rounded, 0.5));
    }
  });
}

TEST(Reducer, RefusesMisuse) {
  on_ranks(2, [](Communicator& world) {
    expect_error(Mismatch, {"w float32[3]", "w float32[4]"},
                 [&] { GradientReducer(world, {{"w", 3U + world.rank()}}); });
    expect_error(InvalidArgument, {"floats"},
                 [&] { GradientReducer(world, {{"w", 3, DType::Int32}}); });
    GradientReducer reducer(world, {{"w", 3}});
    std::vector<float> too_long(4);
    expect_error(InvalidArgument, {"float32[4]"}, [&] { reducer.mark_ready(0, too_long); });
    expect_error(InvalidArgument, {"no gradient 1"}, [&] { reducer.mark_ready(1); });
    reducer.mark_ready(0);
    expect_error(InvalidState, {"w", "twice"}, [&] { reducer.mark_ready(0); });
    reducer.wait();
  });
}

}  // namespace
}  // namespace tutti::test
