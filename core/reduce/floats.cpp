#include "core/reduce/floats.h"

#include <algorithm>
#include <cmath>

namespace tutti::detail {
namespace {

template <class Void, class Function>
void with_floats(BasicView<Void> view, Function function) {
  if (view.dtype() == DType::Float16) function(view.template as<float16>());
  if (view.dtype() == DType::BFloat16) function(view.template as<bfloat16>());
  if (view.dtype() == DType::Float32) function(view.template as<float>());
  if (view.dtype() == DType::Float64) function(view.template as<double>());
}

template <class T>
auto widen(T value) {
  return static_cast<std::conditional_t<std::is_same_v<T, double>, double, float>>(value);
}

}  // namespace

void convert_floats(ConstView from, View to) {
  with_floats(from, [&](auto input) {
    with_floats(to, [&]<class T>(std::span<T> output) {
      std::ranges::transform(input, output.begin(), [](auto value) { return T(widen(value)); });
    });
  });
}

bool all_finite(ConstView data) {
  int faults = 0;  // With no early exit, the loop is vectorised.
  with_floats(data, [&](auto values) {
    for (const auto value : values) faults |= static_cast<int>(!std::isfinite(widen(value)));
  });
  return faults == 0;
}

}  // namespace tutti::detail
