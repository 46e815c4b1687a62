#pragma once

#include <string>
#include <vector>

#include <tutti/safetensors.h>

#include "core/base/atomic_file.h"
#include "core/checkpoint/header.h"

namespace tutti::detail {

/// Writes a safetensors file one tensor at a time. The header, with the checksums, goes in last.
class SafetensorsWriter {
 public:
  /// `generation` is as in `AtomicFile`.
  SafetensorsWriter(const std::string& path, const std::vector<TensorInfo>& tensors,
                    const Metadata& metadata, bool require_finite = false, int generation = 0);

  /// Writes the tensor that was `index` in the constructor's list, from any device.
  void write(std::size_t index, ConstView data);
  /// Puts the file in place. Every tensor must have been written.
  void commit();
  /// In place of those two: throws if the file could not be written.
  void rehearse();

 private:
  std::string path_;
  bool require_finite_;
  /// Its tensors stay in the caller's order.
  Header header_;
  std::uint64_t data_start_;
  AtomicFile file_;
};

}  // namespace tutti::detail
