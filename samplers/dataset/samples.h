#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "samplers/formats/matrix.h"

namespace tutti::detail {

/// The state of a `LabelledData`.
struct Samples {
  Matrix features = {};
  std::vector<std::uint32_t> labels = {};
  std::vector<std::string> classes = {};
  std::vector<float> mean = {};
  std::vector<float> deviation = {};
};

/// Sets `mean` and `deviation`. A constant feature gets the deviation 1.
void standardize(Samples& samples);

}  // namespace tutti::detail
