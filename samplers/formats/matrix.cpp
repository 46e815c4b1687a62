#include "samplers/formats/matrix.h"

#include <sys/mman.h>

#include "core/device/device.h"

namespace tutti::detail {

std::shared_ptr<void> allocate_large(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  std::shared_ptr<void> memory = allocate(Device::cpu(), bytes);
  void* start = memory.get();
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
    ::madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // Only a hint.
  }
  return memory;
}

Matrix make_matrix(std::size_t rows, std::size_t columns, DType dtype) {
  return {rows, columns, dtype, allocate_large(rows * columns * size_of(dtype))};
}

}  // namespace tutti::detail
