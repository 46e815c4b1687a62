// What a collective on two levels does inside a host. Where all ranks' buffers are `allocate`d,
// they read each other's memory; nobody writes to a peer's. Other buffers stream through the slots.
#include <algorithm>

#include "backends/shm/shm_transport.h"

namespace tutti::detail {
namespace {

std::size_t longest_share(const ShmTransport::Shares& shares) {
  std::size_t longest = 0;
  for (const std::vector<Extent>& share : shares) {
    std::size_t bytes = 0;
    for (const Extent extent : share) bytes += extent.size;
    longest = std::max(longest, bytes);
  }
  return longest;
}

/// What one step moves of one extent of a share.
struct Piece {
  std::size_t index = 0;  ///< Of that extent.
  Extent in_buffer;
  std::size_t in_window = 0;
};

/// Lays a share's extents end to end, and visits their pieces that lie in `window`.
template <class Visit>
void for_each_piece(const std::vector<Extent>& share, Extent window, Visit visit) {
  std::size_t start = 0;
  for (std::size_t index = 0; index < share.size(); start += share[index++].size) {
    const std::size_t first = std::max(start, window.offset);
    const std::size_t last = std::min(start + share[index].size, window.offset + window.size);
    if (first >= last) continue;
    visit(Piece{index, {share[index].offset + first - start, last - first}, first - window.offset});
  }
}

}  // namespace

Task ShmTransport::begin_phases(ConstView buffer) {
  expose(kInput, buffer);
  const std::span<const std::byte> place = std::as_bytes(std::span(&places_[kInput], 1));
  const CallHeader header{{}, static_cast<std::uint32_t>(place.size())};
  co_await exchange(header, place, false);
  if (!find_peers(kInput)) exposed_ = {};
}

Task ShmTransport::combine_shares(std::span<const std::byte> buffer, const Shares& shares,
                                  Combine combine) {
  const int rank = rank_map().rank;
  const int size = rank_map().size();
  const bool is_in_place = size == 1 || exposed_[kInput].segment;
  const std::size_t longest = longest_share(shares);
  const std::size_t stride = is_in_place ? longest : part_bytes_;

  for (Extent window{0, stride}; window.offset < longest; window.offset += stride) {
    if (!is_in_place) {
      for (int peer = 0; peer < size; ++peer) {
        if (peer == rank) continue;
        std::byte* place = slots_.next().data() + peer * part_bytes_;
        for_each_piece(shares[peer], window, [&](const Piece& piece) {
          copy_bytes(place + piece.in_window, buffer.data() + piece.in_buffer.offset,
                     piece.in_buffer.size);
        });
      }
      co_await step();
    }
    for_each_piece(shares[rank], window, [&](const Piece& piece) {
      for (int peer = 0; peer < size; ++peer) {
        if (peer == rank) {
          sources_[peer] = buffer.data() + piece.in_buffer.offset;
        } else if (is_in_place) {
          sources_[peer] = peer_views_[kInput][peer] + piece.in_buffer.offset;
        } else {
          sources_[peer] = slots_.posted(peer).data() + rank * part_bytes_ + piece.in_window;
        }
      }
      const std::size_t offset = piece.in_buffer.offset - shares[rank][piece.index].offset;
      combine(piece.index, {offset, piece.in_buffer.size}, sources_);
    });
  }
}

Task ShmTransport::spread_shares(std::span<std::byte> buffer, const Shares& shares) {
  const int rank = rank_map().rank;
  const int size = rank_map().size();
  if (size == 1) co_return;
  const bool is_in_place = exposed_[kInput].segment != nullptr;
  const std::size_t longest = longest_share(shares);
  const std::size_t stride = is_in_place ? longest : part_bytes_ * size;

  for (Extent window{0, stride}; window.offset < longest; window.offset += stride) {
    if (!is_in_place) {
      for_each_piece(shares[rank], window, [&](const Piece& piece) {
        copy_bytes(slots_.next().data() + piece.in_window, buffer.data() + piece.in_buffer.offset,
                   piece.in_buffer.size);
      });
    }
    co_await step();  // In place, it only says that each rank's share has arrived.
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      for_each_piece(shares[peer], window, [&](const Piece& piece) {
        const std::byte* source = is_in_place ? peer_views_[kInput][peer] + piece.in_buffer.offset
                                              : slots_.posted(peer).data() + piece.in_window;
        copy_bytes(buffer.data() + piece.in_buffer.offset, source, piece.in_buffer.size);
      });
    }
  }
}

Task ShmTransport::end_phases() {
  if (exposed_[kInput].segment) co_await step();
  exposed_ = {};
}

}  // namespace tutti::detail
