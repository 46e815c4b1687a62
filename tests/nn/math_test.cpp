// The vectorised functions against the C library's, in double.
#include <cmath>
#include <limits>

#include "tests/nn/support.h"
#include "tests/support/instruction_sets.h"

namespace tutti::test {
namespace {

using namespace nn;

/// Every magnitude, more of those near 1, and the special values.
std::vector<float> arguments() {
  using Limits = std::numeric_limits<float>;
  std::vector<float> all = {0,      1,     Limits::infinity(), Limits::quiet_NaN(), Limits::max(),
                            88.72F, 88.73F};
  for (int step = -3700; step < 3800; step += 7) all.push_back(std::pow(10.0F, step / 100.0F));
  for (int step = 1; step < 11'000; step += 3) all.push_back(step / 100.0F);
  for (std::size_t i = all.size(); i-- > 0;) all.push_back(-all[i]);
  return all;
}

struct MathCase {
  const char* name;
  std::function<Tensor(const Tensor&)> vectorised;
  std::function<double(double)> exact;
  /// Beside a few units in the last place.
  double absolute = 3e-45;
  double relative = 1e-6;
};

MathCase power_case(float exponent) {
  return {"pow", [=](auto& x) { return pow(x, exponent); },
          [=](double x) { return std::pow(x, exponent); }, 2e-38};
}

TEST(VectorMath, IsRightAtEveryMagnitudeAndPlace) {
  const MathCase cases[] = {
      {"exp", [](auto& x) { return exp(x); }, [](double x) { return std::exp(x); }},
      {"tanh", [](auto& x) { return tanh(x); }, [](double x) { return std::tanh(x); }},
      {"erf", [](auto& x) { return erf(x); }, [](double x) { return std::erf(x); }, 1e-36},
      {"sigmoid", [](auto& x) { return sigmoid(x); },
       [](double x) { return 1 / (1 + std::exp(-x)); }, 4e-39},
      {"silu", [](auto& x) { return silu(x); }, [](double x) { return x / (1 + std::exp(-x)); },
       4e-37},
      {"gelu", [](auto& x) { return gelu(x); },
       [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }, 2e-6},
      {"gelu_tanh", [](auto& x) { return gelu_tanh(x); },
       [](double x) { return x * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2; },
       1e-7},
      power_case(2.5F),
      power_case(-1.7F),
      power_case(0.3F),
      power_case(5),
      power_case(-2),
      power_case(3),
      power_case(0),
      power_case(-4),
      power_case(-3),
      power_case(std::numeric_limits<float>::infinity())};
  const std::vector<float> in = arguments();
  const Tensor x = tensor(in, {std::ssize(in)});
  for (const MathCase& each : cases) {
    on_each_instruction_set([&](InstructionSet) {
      const Tensor y = each.vectorised(x);
      const std::vector<float> out = y.to_vector();
      int faults = 0;
      for (std::size_t i = 0; i < in.size() && faults < 5; ++i) {
        const auto exact = static_cast<float>(each.exact(in[i]));
        if (out[i] == exact || (std::isnan(out[i]) && std::isnan(exact))) continue;
        if (std::isfinite(exact) &&
            std::abs(out[i] - exact) <= each.absolute + each.relative * std::abs(exact))
          continue;
        ++faults;
        ADD_FAILURE() << each.name << " of " << in[i] << " is " << out[i] << ", not " << exact;
      }
      EXPECT_EQ(bits(each.vectorised(x.slice(0, 1001, 1030))), bits(y.slice(0, 1001, 1030)))
          << each.name;
    });
  }
}

}  // namespace
}  // namespace tutti::test
