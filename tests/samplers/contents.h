#pragma once

#include <numeric>
#include <vector>

#include <tutti/data.h>

namespace tutti::test {

/// All samples, as a loader would give them.
struct Contents {
  std::vector<float> features;
  std::vector<std::int64_t> labels;

  explicit Contents(const LabelledData& data)
      : features(data.size() * data.features()), labels(data.size()) {
    std::vector<std::size_t> indices(data.size());
    std::iota(indices.begin(), indices.end(), 0);
    data.get_batch(indices, std::vector<View>{features, labels});
  }
};

}  // namespace tutti::test
