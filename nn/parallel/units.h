// Cutting a model into the units that full sharding gathers one at a time.
#pragma once

#include <cstddef>
#include <vector>

#include <tutti/nn/parallel.h>

namespace tutti::nn::detail {

struct Units {
  /// A module before whose forward pass some units are gathered.
  struct User {
    Module* module = nullptr;
    std::vector<std::size_t> units = {};
  };

  /// Each unit's positions in `named_parameters()`. They are all frozen, or none is.
  std::vector<std::vector<std::size_t>> members;
  /// Parents first, and each once. The first is the model itself, even if it needs no unit.
  std::vector<User> users;
};

/// A tied parameter goes to the unit of its first module, which its other modules gather too.
Units cut_into_units(Module& model, const DdpOptions& options);

}  // namespace tutti::nn::detail
