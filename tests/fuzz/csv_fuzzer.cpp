#include "tests/fuzz/memory_file.h"
#include "tests/fuzz/try_reading.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const MemoryFile file(data, size);
  // The length picks the options, so that a seed can be a plain table.
  constexpr std::array kLabels = {"", "1", "kind"};
  tutti::ReadOptions options = {.label = kLabels[size % kLabels.size()], .test_data = file.path()};
  try_reading(file.path(), options);

  static const tutti::Communicator world = tutti::init();
  options.schema = {.features = 2, .classes = {"0", "1"}, .label_position = size % 5 % 3};
  if (size % 2 == 0) options.schema->feature_names = {"a", "b"};
  if (size % 7 == 0) options.ignore = {"2"};
  try {
    const auto rows = tutti::read_unlabelled(world, file.path(), options).rows;
    std::array<float, 2> features = {};
    rows->get(rows->size() - 1, std::array<tutti::View, 1>{features});
    if (!std::isfinite(features[0]) || !std::isfinite(features[1])) std::abort();
  } catch (const tutti::Error&) {
    return 0;
  }
  return 0;
}
