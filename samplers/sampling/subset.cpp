#include <tutti/loader.h>

#include "core/base/fail.h"

namespace tutti {

struct Subset::State {
  const Dataset* dataset;
  std::vector<std::size_t> indices;

  std::size_t look_up(std::size_t index) const {
    if (index >= indices.size())
      detail::refuse("there is no sample {} of {}", index, indices.size());
    return indices[index];
  }
};

Subset::Subset(const Dataset& dataset, std::vector<std::size_t> indices)
    : state_(std::make_shared<State>(State{&dataset, std::move(indices)})) {
  const std::size_t size = dataset.size();
  for (const std::size_t index : state_->indices) {
    if (index >= size) detail::refuse("a subset cannot take sample {} of {}", index, size);
  }
}

std::size_t Subset::size() const { return state_->indices.size(); }

std::vector<Field> Subset::fields() const { return state_->dataset->fields(); }

void Subset::get(std::size_t index, std::span<const View> sample) const {
  state_->dataset->get(state_->look_up(index), sample);
}

void Subset::get_batch(std::span<const std::size_t> indices, std::span<const View> batch) const {
  std::vector<std::size_t> originals(indices.begin(), indices.end());
  for (std::size_t& index : originals) index = state_->look_up(index);
  state_->dataset->get_batch(originals, batch);
}

}  // namespace tutti
