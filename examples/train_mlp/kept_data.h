#pragma once

#include <optional>
#include <string>
#include <vector>

#include "examples/train_mlp/dataset.h"

/// The data of a process, which outlasts the generations of an elastic job.
class KeptData {
 public:
  /// Reads the data on this process alone, if it can.
  void preload(const Flags& flags);
  /// Collective. The first rank that has data sends it to each rank whose data is missing or
  /// differs. If no rank has any, rank 0 reads it for all.
  const Data& get(const tutti::Communicator& world, const Flags& flags,
                  const std::optional<ModelFile>& start);

 private:
  void hand_over(const tutti::Communicator& world, int source, const std::vector<int>& takers);

  std::optional<Data> data_;
  /// Empty without data, and in a job that is not elastic.
  std::string fingerprint_;
};
