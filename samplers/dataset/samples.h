#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <tutti/data.h>

#include "samplers/formats/matrix.h"

namespace tutti::detail {

/// The state of a `LabelledData`.
struct Samples {
  Matrix features = {};
  /// Empty for unlabelled rows.
  std::vector<std::uint32_t> labels = {};
  DataSchema schema = {};
};

/// Sets the schema's `mean` and `deviation` from `rows`, or from all rows if none is given. A
/// constant feature gets the deviation 1.
void standardize(Samples& samples, std::span<const std::size_t> rows = {});

/// A data set whose only field is the features.
std::shared_ptr<const Dataset> without_labels(Samples samples);

}  // namespace tutti::detail
