#pragma once

#include <string_view>

#include <tutti/comm.h>
#include <tutti/nn/parallel.h>

/// Whether a run can fit in the memory of its hosts. Sizes are in floats, on one rank.
class Footprint {
 public:
  /// Collective.
  explicit Footprint(const tutti::Communicator& world);

  /// As far as they count towards the limit. `largest_unit` is what full sharding still holds
  /// whole.
  double weights_and_gradients(tutti::nn::Shard shard, double parameters, double largest_unit,
                               bool trains) const;
  /// Collective. Throws on all ranks if any has no room: "<what> needs 3.0 GiB ... <remedy>".
  void require(double floats, std::string_view what, std::string_view remedy) const;

 private:
  tutti::Communicator world_;
  /// The ranks that draw on the same memory as this one, itself included.
  int sharers_;
};
