// How a file fits what a checkpoint holds: names, shapes, tied tensors and settings.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <tutti/checkpoint.h>

namespace tutti::detail {

/// For each entry, the index of the first name of its tensor: its own, unless it is tied.
std::vector<std::size_t> first_names(const std::vector<CheckpointEntry>& entries);

/// The differences that do not stop a load.
struct Fit {
  LoadReport names;
  /// Such as "optimizer/param_groups/0/eps (1e-08 in the file, 1e-06 here)".
  std::vector<std::string> settings;
};

/// Throws a `Mismatch` that lists all that `options` do not allow. `texts` are the names of the
/// checkpoint's texts.
Fit require_fit(const SafetensorsFile& file, const std::string& path,
                const std::vector<CheckpointEntry>& entries, const std::vector<std::string>& texts,
                const LoadOptions& options);

/// Warns of the differences, after the load.
void warn_of(const Fit& fit, const std::string& path, const LoadOptions& options);

}  // namespace tutti::detail
