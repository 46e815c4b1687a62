#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "backends/shm/double_buffer.h"
#include "backends/shm/rings.h"
#include "backends/shm/segment.h"
#include "core/transport/slices.h"
#include "core/transport/transport.h"

namespace tutti::detail {

/// Collectives among the ranks of one host, by three paths: tiny messages ride with their call
/// headers, ordinary buffers stream through cache-sized slots, and `allocate`d ones are used where
/// they lie.
class ShmTransport : public Transport {
 public:
  /// Collective over the whole group; the result serves the group's ranks on this host. They all
  /// pass the same `is_crowded`.
  static std::unique_ptr<ShmTransport> create(const SetUp& set_up, std::size_t chunk_limit,
                                              bool is_crowded);

  std::shared_ptr<void> allocate(std::size_t bytes) override;
  std::uint64_t moves() const override { return Transport::moves() + slots_.moves(); }
  void abort() noexcept override;

  // The phases inside a host of a collective on two levels, in host_phases.cpp. Each is collective
  // over the host's ranks, which all pass the same `shares`.

  /// For each rank of the host, the extents of the buffer that it looks after.
  using Shares = std::vector<std::vector<Extent>>;
  /// Gets every rank's copy of a `piece` of the `index`-th extent of this rank's share. The piece's
  /// offset counts from the start of that extent.
  using Combine = std::function<void(std::size_t index, Extent piece,
                                     std::span<const std::byte* const> inputs)>;

  /// Precedes the phases on `buffer`.
  Task begin_phases(ConstView buffer);
  /// Shows each rank its share of all ranks' buffers.
  Task combine_shares(std::span<const std::byte> buffer, const Shares& shares, Combine combine);
  /// Copies each rank's share of its buffer to all others.
  Task spread_shares(std::span<std::byte> buffer, const Shares& shares);
  /// Waits until no peer reads the buffer any more.
  Task end_phases();

 private:
  /// Where a view lies. Allocations count from 1; 0 stands for any other memory.
  struct Place {
    std::uint64_t allocation = 0;
    std::uint64_t offset = 0;
  };
  struct Allocation {
    std::uint64_t number = 0;
    std::span<std::byte> own_part;
    std::weak_ptr<Segment> segment;
  };
  /// A view that peers may be reading or writing right now.
  struct Exposed {
    std::shared_ptr<Segment> segment;
    std::span<const std::byte> bytes;
  };
  /// The views of a call that peers may use.
  enum Role { kInput, kWeights, kRoles };

  ShmTransport(SegmentSource source, const std::shared_ptr<Segment>& segment,
               const TransportTuning& tuning, std::size_t part_bytes, std::size_t slot_bytes);

  Task exchange(CallHeader header, std::span<const std::byte> payload, bool is_input) override;
  void post_header(const CallHeader& header, std::span<const std::byte> payload, bool is_input);
  bool post_input(const CallHeader& header, std::span<const std::byte> input) override;
  bool have_all_headers() final;
  std::span<const std::byte> announce(const Call& call) override;
  Task transfer(const Call& call) override;

  /// Posts this rank's slot and waits for all others.
  auto step() {
    slots_.post();
    return until([this] { return slots_.have_all_posted(); });
  }

  // In zero_copy.cpp.
  void expose(Role role, ConstView view);
  Place place_of(int rank, Role role) const;
  bool is_any_exposed() const;
  bool find_peers(Role role);
  Task work_in_place(const Call& call);
  void reduce_in_place(const Call& call);
  void update_in_place(const Call& call);

  // In chunked.cpp.
  void fetch_and_post(const Call& call, std::size_t round);
  void combine(const Call& call, std::size_t round);
  Task reduce_in_chunks(const Call& call, bool has_posted);
  Task share_in_chunks(const Call& call);

  SegmentSource source_;
  DoubleBuffer slots_;
  /// A slot holds one part for each rank.
  std::size_t part_bytes_;
  /// This rank's header, and behind it its payload.
  std::vector<std::byte> own_header_;

  std::vector<Allocation> allocations_;
  std::uint64_t allocations_made_ = 0;
  std::array<Place, kRoles> places_;
  std::array<Exposed, kRoles> exposed_;
  /// Each rank's view, as this process sees it.
  std::array<std::vector<std::byte*>, kRoles> peer_views_;
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> targets_;
};

}  // namespace tutti::detail
