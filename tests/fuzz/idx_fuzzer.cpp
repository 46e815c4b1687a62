#include "tests/fuzz/memory_file.h"
#include "tests/fuzz/try_reading.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const MemoryFile file(data, size);
  // As its own labels, so that the numbers of rows agree.
  try_reading(file.path(), {.label = file.path()});
  try_reading(file.path(), {.label = "1"});
  return 0;
}
