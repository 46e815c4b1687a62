// The matrix products of other libraries. They are loaded by path, so the build needs none of them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/base/cpu.h"
#include "nn/kernels/common/table.h"

namespace tutti::bench {

struct GemmLibrary {
  std::string name;
  /// Its version and its choice of kernels, as it reports them.
  std::string description;
  /// Gives the call that computes one product, without batch or bias. Only that call is timed.
  std::function<std::function<void()>(const nn::detail::Gemm&)> prepare;
};

/// oneDNN's `sgemm`, its `matmul` primitive and OpenBLAS, each on one thread and held to `set`.
std::vector<GemmLibrary> load_gemm_peers(const std::string& folder, detail::InstructionSet set);

}  // namespace tutti::bench
