#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <vector>

#include <tutti/data.h>

/// Data must be refused with an `Error`, or else be fit to train on.
inline void try_reading(const std::string& path, const tutti::ReadOptions& options = {}) {
  try {
    const tutti::LabelledData data = tutti::read_data(path, options).train;
    if (data.size() == 0 || data.features() == 0) std::abort();
    std::vector<float> features(data.features());
    std::int64_t label = -1;
    for (std::size_t index = 0; index < data.size(); ++index) {
      data.get(index, std::array<tutti::View, 2>{features, {&label, 1}});
      if (label < 0 || label >= std::ssize(data.classes())) std::abort();
      if (!std::ranges::all_of(features, [](float value) { return std::isfinite(value); }))
        std::abort();
    }
  } catch (const tutti::Error&) {
    return;
  }
}
