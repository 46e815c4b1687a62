#include <tutti/safetensors.h>

#include "tests/fuzz/memory_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  const MemoryFile input(data, size);
  const tutti::SafetensorsFile file(input.path());
  for (const tutti::TensorInfo& info : file.tensors()) {
    // The narrowest type has two elements to a byte.
    if (info.count() / 2 > size) std::abort();
    std::vector<std::uint64_t> room(info.count());
    file.read(info.name, {room.data(), info.count(), info.dtype});
    if (tutti::is_float(info.dtype)) file.read<tutti::bfloat16>(info.name);
  }
  return 0;
} catch (const tutti::Error&) {
  return 0;
}
