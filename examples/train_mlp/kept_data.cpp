#include "examples/train_mlp/kept_data.h"

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace {

std::string fingerprint_of(const Data& data) {
  std::string fingerprint;
  for (const tutti::Dataset* set : {&data.train(), data.validation(), data.test()}) {
    if (set == nullptr) continue;
    std::size_t hash = 0;
    tutti::DistributedSampler sampler(0, 1, set->size(), {.shuffle = false});
    tutti::Loader loader(*set, sampler, {.batch_size = 64});
    for (const tutti::Batch& batch : loader.batches()) {
      for (const tutti::BatchField& field : batch.fields) {
        const std::string_view bytes(static_cast<char*>(field.data.data()),
                                     field.data.size_bytes());
        hash = hash * 31 + std::hash<std::string_view>()(bytes);
      }
    }
    fingerprint += std::to_string(hash) + ' ';
  }
  return fingerprint;
}

}  // namespace

void KeptData::preload(const Flags& flags) {
  try {
    const tutti::Communicator alone =
        tutti::init({.backend = "auto", .rank = 0, .size = 1, .encrypt = false});
    fingerprint_ = fingerprint_of(data_.emplace(alone, flags, inspect_start(alone, flags)));
  } catch (const std::exception&) {
    data_.reset();  // Only rank 0 needs the files. If they are bad there too, `get` says so once.
  }
}

const Data& KeptData::get(const tutti::Communicator& world, const Flags& flags,
                          const std::optional<ModelFile>& start) {
  if (world.job().min_ranks == 0) return data_.emplace(world, flags, start);
  const std::vector<std::string> all = world.all_gather_strings(fingerprint_);
  if (!all[0].empty() && std::ranges::count(all, all[0]) == world.size()) return *data_;
  fingerprint_.clear();
  fingerprint_ = fingerprint_of(data_.emplace(world, flags, start));
  if (all[0].empty() || all[0] == fingerprint_) return *data_;
  throw std::runtime_error(data_->name() +
                           " has changed since this run began. Keep it the same on all hosts.");
}
