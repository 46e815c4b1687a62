#include "tests/fuzz/memory_file.h"
#include "tests/fuzz/try_reading.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const MemoryFile file(data, size);
  // The length picks the option, so that a seed can be a plain table.
  constexpr std::array kLabels = {"", "1", "kind"};
  try_reading(file.path(), {.label = kLabels[size % kLabels.size()], .test_data = file.path()});
  return 0;
}
