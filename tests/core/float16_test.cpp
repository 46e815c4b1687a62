#include <bit>
#include <cmath>
#include <limits>

#include <gtest/gtest.h>

#include <tutti/float16.h>

namespace tutti {
namespace {

template <class T>
float value_of(unsigned bits) {
  return static_cast<float>(std::bit_cast<T>(static_cast<std::uint16_t>(bits)));
}

/// Tries every finite value, and each side of the midpoint between it and the next.
template <class T>
void expect_rounding_to_nearest_even(unsigned infinity) {
  for (unsigned bits = 0; bits < infinity; ++bits) {
    const float low = value_of<T>(bits);
    const float gap =
        bits + 1 < infinity ? value_of<T>(bits + 1) - low : low - value_of<T>(bits - 1);
    const float middle = low + gap / 2;
    ASSERT_EQ(T(low).bits, bits);
    ASSERT_EQ(T(-low).bits, bits | 0x8000U);
    ASSERT_EQ(T(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(T(middle).bits, bits + bits % 2);
    ASSERT_EQ(T(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(T(INFINITY).bits, infinity);
  EXPECT_EQ(value_of<T>(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(T(std::bit_cast<float>(0x7F800001U)))));
}

TEST(Float16, HasTheStandardsValues) {
  EXPECT_EQ(value_of<float16>(0x3C00), 1);
  EXPECT_EQ(value_of<float16>(0x7BFF), 65504);
  EXPECT_EQ(value_of<float16>(0x0001), 0x1p-24F);
  EXPECT_EQ(value_of<float16>(0x0400), 0x1p-14F);
  EXPECT_EQ(value_of<bfloat16>(0xC040), -3);
}

TEST(Float16, RoundsToNearestEven) { expect_rounding_to_nearest_even<float16>(0x7C00); }
TEST(BFloat16, RoundsToNearestEven) { expect_rounding_to_nearest_even<bfloat16>(0x7F80); }

}  // namespace
}  // namespace tutti
