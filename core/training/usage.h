#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tutti/comm.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Thrown on all ranks together, so the job can go on.
struct TUTTI_INTERNAL UnusedGradients : Error {
  using Error::Error;
};

/// Finds out which gradients any rank produced in a step.
class TUTTI_INTERNAL GradientUsage {
 public:
  GradientUsage(std::vector<std::string> names, bool find_unused, bool static_graph);

  /// Collective. `produced` has a flag for each gradient; a rank that only stands in passes none.
  /// Throws if the options forbid this step's use.
  void exchange(const Communicator& group, const std::optional<std::vector<bool>>& produced,
                const CallOptions& options);
  bool used(std::size_t index) const;

 private:
  void require_unchanged(const Communicator& group, const std::vector<bool>& produced) const;
  std::string list_names(const std::vector<bool>& chosen) const;

  std::vector<std::string> names_;
  bool find_unused_;
  bool static_graph_;
  bool exchanged_ = false;
  std::vector<std::uint8_t> flags_;
  std::vector<bool> first_produced_;
};

}  // namespace tutti::detail
