#include "tests/fuzz/memory_file.h"
#include "tests/fuzz/try_reading.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const MemoryFile file(data, size);
  try_reading(file.path(), {.label = "-1"});
  // Four rows of bytes, so that the input is also read as their labels, and as their features.
  static const MemoryFile four(std::string_view("\0\0\x08\1\0\0\0\4abcd", 12));
  try_reading(four.path(), {.label = file.path()});
  try_reading(file.path(), {.label = four.path()});
  return 0;
}
