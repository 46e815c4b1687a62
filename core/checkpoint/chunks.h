#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include <tutti/view.h>

#include "core/device/device.h"

namespace tutti::detail {

/// Uninitialised CPU memory with a type.
class HostArray {
 public:
  HostArray(std::size_t count, DType dtype)
      : memory_(allocate(Device::cpu(), count * size_of(dtype))),
        view_(memory_.get(), count, dtype) {}

  View view() const { return view_; }

 private:
  std::shared_ptr<void> memory_;
  View view_;
};

/// Tensors pass through the CPU in pieces of this many elements, which stay in its cache.
constexpr std::size_t kChunkElements = std::size_t{1} << 16;

/// Calls `function(first, count)` for each piece of `total` elements.
template <class Function>
void for_each_chunk(std::size_t total, Function function) {
  for (std::size_t first = 0; first < total; first += kChunkElements) {
    function(first, std::min(kChunkElements, total - first));
  }
}

inline std::span<std::byte> bytes_in(View view) {
  return {static_cast<std::byte*>(view.data()), view.size_bytes()};
}

}  // namespace tutti::detail
