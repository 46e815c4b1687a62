#pragma once

#include <memory>
#include <vector>

#include <tutti/nn.h>

namespace tutti::bench {

/// Linear layers of these widths, with ReLU between them.
inline std::shared_ptr<nn::Sequential> make_mlp(const std::vector<int>& widths) {
  auto model = std::make_shared<nn::Sequential>();
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    if (layer > 1) model->add<nn::ReLU>();
    model->add<nn::Linear>(widths[layer - 1], widths[layer]);
  }
  return model;
}

}  // namespace tutti::bench
