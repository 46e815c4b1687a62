// Memory that the ranks of a host share. It has no name in any file system, so it has no size
// limit of its own and leaves nothing behind.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tutti/error.h>

#include "backends/net/mesh.h"

namespace tutti::detail {

/// Thrown on all ranks of a group together, so that they can go on in another way.
struct NoSharedMemory : Error {
  using Error::Error;
};

/// A mapping with one part for each rank of a host.
class Segment {
 public:
  /// Reserves the `own` part, so that touching it later cannot raise SIGBUS. Its last
  /// `sparse_bytes` are left out: they take no memory until some rank calls `reserve` on them.
  Segment(Descriptor file, std::size_t part_bytes, std::size_t sparse_bytes, int parts, int own);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  std::byte* part(int index) const { return base_ + index * part_bytes_; }
  std::size_t part_bytes() const { return part_bytes_; }
  void reserve(std::span<const std::byte> sparse) const;

  /// Swaps the pages that hold `bytes` for private copies at the same address, which no peer can
  /// reach. False if there is no memory for that; some of the pages are then still shared.
  [[nodiscard]] bool make_private(std::span<const std::byte> bytes) const;

 private:
  Descriptor file_;  ///< Kept only for the sparse bytes.
  std::byte* base_ = nullptr;
  std::size_t part_bytes_;
  int parts_;
  int own_;
};

/// Makes segments. On each host the first rank creates the file and hands it to the others.
class SegmentSource {
 public:
  /// Collective over the whole group, as `create` is.
  explicit SegmentSource(const SetUp& set_up);

  /// The group's ranks on this host.
  const RankMap& neighbours() const { return neighbours_; }

  /// If any rank of the group cannot have its part, all throw `NoSharedMemory`. A part has
  /// `sparse_bytes` more at its end.
  std::shared_ptr<Segment> create(std::size_t part_bytes, std::size_t sparse_bytes = 0);

 private:
  RankMap group_;
  AllGather all_gather_;
  RankMap neighbours_;
  std::vector<Link> links_;  ///< From the first rank to the others, or to the first.
};

}  // namespace tutti::detail
