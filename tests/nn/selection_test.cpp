// Counting, comparing, choosing and printing.
#include <cmath>
#include <limits>
#include <sstream>

#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::ElementsAre;

/// "0110"
std::string truths(const Tensor& x) {
  EXPECT_EQ(x.dtype(), DType::Bool);
  std::string text;
  for (const int value : x.to_vector<std::int32_t>()) text += std::to_string(value);
  return text;
}

template <class T>
Tensor vector_of(const std::vector<T>& elements) {
  return tensor(elements, {std::ssize(elements)});
}

std::string printed(const Tensor& x) { return (std::ostringstream() << x).str(); }

TEST(Selection, ArangeCountsInAnyTypeThatIsWideEnough) {
  EXPECT_EQ(arange(3).dtype(), DType::Int64);
  EXPECT_THAT(arange(3).to_vector(), ElementsAre(0, 1, 2));
  EXPECT_THAT(arange(3, DType::BFloat16).to_vector(), ElementsAre(0, 1, 2));
  EXPECT_EQ(arange(0).shape(), Shape{0});
  EXPECT_EQ(arange(256, DType::UInt8).select(0, -1).item(), 255);
  expect_error(InvalidArgument, {"uint8", "256"}, [] { arange(257, DType::UInt8); });
  expect_error(InvalidArgument, {"-1"}, [] { arange(-1); });
}

TEST(Selection, ComparisonsFollowIeee) {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16}) {
    const Tensor a = tensor({1, 2, 3, NAN, -0.0F, INFINITY}, {6}).to(dtype);
    const Tensor b = tensor({2, 2, 2, NAN, 0, INFINITY}, {6});
    EXPECT_EQ(truths(eq(a, b)), "010011");
    EXPECT_EQ(truths(ne(a, b)), "101100");
    EXPECT_EQ(truths(lt(a, b)), "100000");
    EXPECT_EQ(truths(le(a, b)), "110011");
    EXPECT_EQ(truths(gt(a, b)), "001000");
    EXPECT_EQ(truths(ge(a, b)), "011011");
    EXPECT_EQ(truths(eq(a, 2)), "010000");
    EXPECT_EQ(truths(ne(a, 2)), "101111");
    EXPECT_EQ(truths(lt(a, 2)), "100010");
    EXPECT_EQ(truths(le(a, 2)), "110010");
    EXPECT_EQ(truths(gt(a, 2)), "001001");
    EXPECT_EQ(truths(ge(a, 2)), "011001");
    EXPECT_EQ(truths(lt(full({}, 2), a)), "001001");
    EXPECT_EQ(truths(eq(full({1}, 0.1, dtype), 0.1)), "1");
  }
}

TEST(Selection, ComparisonsOfIntegersAreExact) {
  using Limits = std::numeric_limits<std::int64_t>;
  constexpr std::int64_t kLarge = std::int64_t{1} << 60;
  const Tensor near = vector_of<std::int64_t>({kLarge - 1, kLarge, kLarge + 1});
  EXPECT_EQ(truths(eq(near, near.select(0, 1))), "010");
  EXPECT_EQ(truths(lt(near, 0x1p60)), "100");
  EXPECT_EQ(truths(gt(near, full({}, 0x1p60))), "001");
  EXPECT_EQ(truths(lt(arange(3), 1.5)), "110");

  const Tensor ends = vector_of<std::int64_t>({Limits::min(), -1, Limits::max()});
  const Tensor high = vector_of<std::uint64_t>({1ULL << 63, ~0ULL, 1ULL << 63});
  EXPECT_EQ(truths(lt(ends, high)), "111");
  EXPECT_EQ(truths(lt(ends, 0x1p63)), "111");
  EXPECT_EQ(truths(eq(ends, -0x1p63)), "100");
  EXPECT_EQ(truths(eq(high, 0x1p63)), "101");
  EXPECT_EQ(truths(lt(high, 0x1p64)), "111");
  EXPECT_EQ(truths(ne(ends, NAN)), "111");
}

TEST(Selection, ComparisonsBroadcast) {
  const Tensor positions = arange(3);
  const Tensor causal = le(positions, positions.reshape({3, 1}));
  EXPECT_EQ(truths(causal), "100110111");
  EXPECT_EQ(truths(eq(causal, causal.transpose(0, 1))), "100010001");
  EXPECT_EQ(eq(zeros({0, 3}), positions).shape(), (Shape{0, 3}));
  EXPECT_FALSE(gt(ones({1}).set_requires_grad(), 0).requires_grad());
  expect_error(InvalidArgument, {"[3]", "[2]"}, [&] { eq(positions, arange(2)); });
}

TEST(Selection, WhereChoosesElementsOfAnyType) {
  const Tensor is_middle = eq(arange(3), 1);
  for (const DType dtype : {DType::UInt8, DType::BFloat16, DType::Float32, DType::Int64}) {
    const Tensor x = tensor({4, 5, 6}, {3}).to(dtype);
    EXPECT_EQ(where(is_middle, x, 9).dtype(), dtype);
    EXPECT_THAT(where(is_middle, x, 9).to_vector(), ElementsAre(9, 5, 9));
    EXPECT_THAT(where(is_middle, 9, x).to_vector(), ElementsAre(4, 9, 6));
    EXPECT_THAT(where(is_middle, 9, x.select(0, 0)).to_vector(), ElementsAre(4, 9, 4));
    EXPECT_THAT(where(is_middle, x, arange(2, dtype).reshape({2, 1})).to_vector(),
                ElementsAre(0, 5, 0, 1, 5, 1));
  }
  expect_error(InvalidArgument, {"bool"}, [] { where(ones({1}), ones({1}), 0); });
  expect_error(InvalidArgument, {"int64", "float32"},
               [&] { where(is_middle, arange(3), ones({})); });
  expect_error(InvalidArgument, {"0.5", "int64"}, [&] { where(is_middle, arange(3), 0.5); });
}

TEST(Selection, WhereLetsNothingUnchosenThrough) {
  const Tensor a = tensor({1, NAN}, {2}).set_requires_grad();
  const Tensor b = tensor({INFINITY, 2}, {2}).set_requires_grad();
  const Tensor chosen = where(eq(arange(2), 0), a, b);
  EXPECT_THAT(chosen.to_vector(), ElementsAre(1, 2));
  chosen.backward(tensor({INFINITY, 3}, {2}));
  EXPECT_THAT(a.grad().to_vector(), ElementsAre(INFINITY, 0));
  EXPECT_THAT(b.grad().to_vector(), ElementsAre(0, 3));

  const Tensor condition = eq(arange(2), 0);
  const Tensor total = sum(where(condition, a, 0));
  condition.fill_(1);
  expect_error(InvalidState, {"changed in place"}, [&] { total.backward(); });
}

TEST(Selection, GatherPicksAlongAnyDimension) {
  for (const DType dtype : {DType::Int8, DType::Float16, DType::Float32, DType::Int64}) {
    const Tensor x = arange(6, dtype).reshape({2, 3});
    const Tensor picked = gather(x, -1, integers({2, 2, 0, 1}, {2, 2}));
    EXPECT_EQ(picked.dtype(), dtype);
    EXPECT_THAT(picked.to_vector(), ElementsAre(2, 2, 3, 4));
    EXPECT_THAT(gather(x, 0, integers({1, 0}, {1, 2}).to(DType::Int32)).to_vector(),
                ElementsAre(3, 1));
    EXPECT_THAT(gather(x.transpose(0, 1), 1, integers({1, 0, 1}, {3, 1})).to_vector(),
                ElementsAre(3, 1, 5));
  }
  const Tensor x = ones({2, 3}).set_requires_grad();
  sum(gather(x, 1, integers({}, {2, 0}))).backward();
  EXPECT_THAT(x.grad().to_vector(), ::testing::Each(0));
  expect_error(InvalidArgument, {"index 3"}, [&] { gather(x, 1, integers({3}, {1, 1})); });
  expect_error(InvalidArgument, {"index -1"}, [&] { gather(x, 1, integers({-1}, {1, 1})); });
  expect_error(InvalidArgument, {"integer"}, [&] { gather(x, 1, zeros({2, 1})); });
  expect_error(InvalidArgument, {"int64[2]"}, [&] { gather(x, 1, arange(2)); });
  expect_error(InvalidArgument, {"longer"}, [&] { gather(x, 1, arange(3).reshape({3, 1})); });
}

TEST(Selection, GradientsMatchFiniteDifferences) {
  const Tensor mask = gt(values({2, 3}, 1), 0);
  const Tensor indices = labels(20, 1, 3).reshape({2, 5, 2});
  const GradientCase cases[] = {
      {"where", {{4, 1, 3}, {2, 1}}, [&](auto& x) { return where(mask, x[0], x[1]); }},
      {"where with a number", {{2, 3}}, [&](auto& x) { return where(mask, 2, x[0]); }},
      {"gather", {{2, 3, 2}}, [&](auto& x) { return gather(x[0], 1, indices); }},
      {"gather from a corner", {{3, 3, 4}}, [&](auto& x) { return gather(x[0], 1, indices); }},
  };
  for (const GradientCase& op : cases) check_against_finite_differences(op);
}

TEST(Printing, ShowsEachTypeInOneNotation) {
  EXPECT_EQ(printed(Tensor()), "no tensor");
  EXPECT_EQ(printed(zeros({2, 0})), "[]");
  EXPECT_EQ(printed(full({}, 2.5).set_requires_grad()), "2.5000");
  EXPECT_EQ(printed(tensor({1, -20, NAN, -INFINITY}, {4})), "[  1., -20.,  nan, -inf]");
  EXPECT_EQ(printed(tensor({0.5F, 0}, {2}).to(DType::Float16)), "[0.5000, 0.0000]");
  EXPECT_EQ(printed(tensor({1e-6F, 1}, {2})), "[1.0000e-06, 1.0000e+00]");
  EXPECT_EQ(printed(eq(arange(2), 1)), "[false,  true]");
  EXPECT_EQ(printed(integers({-9007199254740993}, {1})), "[-9007199254740993]");
  EXPECT_EQ(printed(vector_of<std::uint64_t>({~0ULL})), "[18446744073709551615]");
}

TEST(Printing, NestsWrapsAndElides) {
  EXPECT_EQ(printed(arange(8).reshape({2, 2, 2}).transpose(0, 2)),
            "[[[0, 4],\n  [2, 6]],\n\n [[1, 5],\n  [3, 7]]]");
  EXPECT_THAT(printed(arange(21)), ::testing::EndsWith("17, 18,\n 19, 20]"));
  EXPECT_EQ(printed(arange(2000).reshape({2, 1000})),
            "[[   0,    1,    2, ...,  997,  998,  999],\n"
            " [1000, 1001, 1002, ..., 1997, 1998, 1999]]");
  EXPECT_EQ(printed(arange(1).expand({std::int64_t{1} << 40, 1})),
            "[[0],\n [0],\n [0],\n ...,\n [0],\n [0],\n [0]]");
}

namespace own_printing {

std::ostream& operator<<(std::ostream& stream, const Tensor& x) { return stream << x.numel(); }

TEST(Printing, LeavesAProgramItsOwnOperator) {
  std::ostringstream text;
  text << arange(3);
  EXPECT_EQ(text.str(), "3");
}

}  // namespace own_printing

}  // namespace
}  // namespace tutti::test
