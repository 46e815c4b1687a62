#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <tutti/nn/module.h>

#include "nn/tensor/parameter_store.h"

namespace tutti::nn::detail {

/// How far a flat's gradients have come.
enum class Stage {
  Local,     ///< This rank's own.
  Deferred,  ///< Still local, but due to be averaged by whoever asks first.
  Averaged,  ///< `gradient_shard` holds the mean.
  Consumed,  ///< A fused step has used them up.
};

/// Parameters that lie side by side and travel together: a bucket, or a unit.
struct Flat {
  std::vector<std::size_t> members = {};
  /// With padding: each rank's shard has `size / ranks` elements.
  std::int64_t size = 0;
  bool is_trained = true;
  Stage stage = Stage::Local;
  // The whole ones are absent at times, or always, as the mode has it.
  Tensor weights = {};
  Tensor weight_shard = {};
  Tensor gradients = {};
  Tensor gradient_shard = {};
};

/// Where each parameter of a model lies among its flats, and which slice of it each rank has.
///
/// It makes no collective call and has no lock. Places are fixed once the model is wrapped.
class FlatLayout {
 public:
  struct Place {
    std::size_t flat = 0;
    std::int64_t offset = 0;
  };

  FlatLayout(std::vector<NamedTensor> parameters, int rank, int ranks, bool shards);

  const std::vector<NamedTensor>& parameters() const { return parameters_; }
  TensorState& parameter(std::size_t index) const { return state_of(parameters_[index].tensor); }
  Device device() const { return device_; }

  std::vector<Flat>& flats() { return flats_; }
  const std::vector<Flat>& flats() const { return flats_; }
  /// Makes the parameter the last member of a flat.
  void put(std::size_t index, Place place);
  /// A frozen parameter that is not sharded has no place.
  bool has_place(std::size_t index) const { return places_[index].has_value(); }
  Place place(std::size_t index) const { return *places_[index]; }
  Flat& flat_of(std::size_t index) { return flats_[place(index).flat]; }

  bool is_averaged(std::size_t index) const;
  bool is_sharded(std::size_t index) const { return shards_ && has_place(index); }
  Slice slice(std::size_t index) const { return slice_of_rank(index, rank_); }
  Slice slice_of_rank(std::size_t index, int rank) const;

  /// This rank's part of a whole flat.
  Tensor shard_of(const Tensor& whole) const;
  /// A parameter's elements within a whole flat, or its slice within a shard.
  Tensor within_whole(const Tensor& whole, std::size_t index) const;
  Tensor within_shard(const Tensor& shard, std::size_t index) const;
  /// Makes the parameter use its place in the whole flat `weights`.
  void point_into(const Tensor& weights, std::size_t index) const;

  bool any_gradient(const Flat& flat) const;
  void zero_missing_gradients(const Flat& flat) const;

 private:
  std::vector<NamedTensor> parameters_;
  Device device_;
  int rank_;
  int ranks_;
  bool shards_;
  std::vector<std::optional<Place>> places_;
  std::vector<Flat> flats_;
};

}  // namespace tutti::nn::detail
