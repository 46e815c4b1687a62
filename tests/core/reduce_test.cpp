#include "core/reduce/reduce.h"

#include <cfenv>
#include <cmath>

#include <gtest/gtest.h>

#include "tests/conformance/model.h"
#include "tests/support/instruction_sets.h"

namespace tutti::test {
namespace {

/// Reduces in place, from an odd element on, with a second output beside it.
void expect_model(const Case& call, int ranks) {
  const Model model(call, ranks, true);
  const std::size_t skipped = size_of(call.dtype);
  std::vector<Bytes> buffers(ranks);
  std::vector<const std::byte*> inputs(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    buffers[rank] = model.input(rank);
    inputs[rank] = &buffers[rank][skipped];
  }
  Bytes expected = model.output(0);
  Bytes copy(expected.size());
  const std::vector<std::byte*> outputs = {&buffers.back()[skipped], &copy[skipped]};
  detail::reduce({call.dtype, call.op, ranks}, inputs, outputs, call.count - 1);
  for (Bytes* bytes : {&expected, &copy, &buffers.back()})
    bytes->erase(bytes->begin(), bytes->begin() + skipped);
  EXPECT_TRUE(buffers.back() == expected && copy == expected)
      << describe(call) << ", " << ranks << " ranks";
}

TEST(Reduce, EveryInstructionSetGivesTheModelsBits) {
  on_each_instruction_set([](InstructionSet) {
    for (int type = 0; type <= static_cast<int>(DType::Bool); ++type) {
      for (int operation = 0; operation <= static_cast<int>(Op::Xor); ++operation) {
        const Case call{
            .count = 2151, .dtype = static_cast<DType>(type), .op = static_cast<Op>(operation)};
        if (!is_allowed(call.dtype, call.op)) continue;
        for (const int ranks : {1, 2, 3, 7, 13}) expect_model(call, ranks);
      }
    }
  });
}

template <class T>
std::vector<T> reduced(std::vector<std::vector<T>> ranks, Op op) {
  std::vector<const std::byte*> inputs;
  inputs.reserve(ranks.size());
  for (const std::vector<T>& values : ranks)
    inputs.push_back(reinterpret_cast<const std::byte*>(values.data()));
  auto* output = reinterpret_cast<std::byte*>(ranks[0].data());
  detail::reduce({dtype_of<T>, op, 1}, inputs, {&output, 1}, ranks[0].size());
  return ranks[0];
}

TEST(Reduce, SumsInTheDocumentedTree) {
  // ((2^24 + 1) + (1 + 1)) + 4: only the first 1 is lost. From left to right, all three would be.
  EXPECT_EQ(reduced<float>({{0x1p24F}, {1}, {1}, {1}, {4}}, Op::Sum)[0], 0x1p24F + 6);
}

TEST(Reduce, IgnoresAndKeepsTheThreadsRoundingMode) {
  std::fesetround(FE_UPWARD);
  const float sum = reduced<float>({{1}, {0x1p-30F}}, Op::Sum)[0];
  volatile float one = 1;
  const volatile float own_sum = one + 0x1p-30F;
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(sum, 1);
  EXPECT_GT(own_sum, 1);
}

template <class T>
void expect_nan_to_win(Op op) {
  for (int rank = 0; rank < 3; ++rank) {
    std::vector ranks(3, std::vector<T>(99, T(1.0F)));
    ranks[rank].assign(99, T(NAN));
    for (const T value : reduced(ranks, op)) ASSERT_TRUE(std::isnan(static_cast<float>(value)));
  }
}

TEST(Reduce, NanWinsMinAndMaxFromAnySide) {
  on_each_instruction_set([](InstructionSet) {
    for (const Op op : {Op::Min, Op::Max}) {
      expect_nan_to_win<float>(op);
      expect_nan_to_win<double>(op);
      expect_nan_to_win<float16>(op);
      expect_nan_to_win<bfloat16>(op);
    }
  });
}

}  // namespace
}  // namespace tutti::test
