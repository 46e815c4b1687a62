#include <tutti/random.h>
#include <tutti/sampler.h>

#include "tests/fuzz/memory_file.h"

// A load must change nothing, or else leave a sampler that works.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const tutti::Communicator world = tutti::init();
  const MemoryFile file(data, size);
  std::vector<float> weights = {1, 2, 3};
  std::string note = "before";
  tutti::DistributedSampler sampler(0, 1, 10);
  tutti::Checkpoint checkpoint(world);
  checkpoint.add("weights", weights);
  checkpoint.add("note", note);
  checkpoint.add("sampler", sampler);
  checkpoint.add_random_state();
  const std::string random_state = tutti::random_state();
  try {
    checkpoint.load(file.path(), {.allow_missing = true});
  } catch (const tutti::Error&) {
    if (weights != std::vector<float>{1, 2, 3} || note != "before" ||
        sampler.state() != tutti::SamplerState{} || tutti::random_state() != random_state) {
      std::abort();
    }
  }
  for (const tutti::IndexBatch& batch : sampler.batches(1)) {
    if (batch.indices.front() >= sampler.size()) std::abort();
  }
  return 0;
}
