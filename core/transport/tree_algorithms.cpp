#include "core/transport/tree_algorithms.h"

#include <algorithm>

namespace tutti::detail {
namespace {

/// So many chunks go through the tree at a time, which bounds the scratch memory.
constexpr std::size_t kChunksInPart = 4;

std::byte* at_least(std::vector<std::byte>& buffer, std::size_t bytes) {
  if (buffer.size() < bytes) buffer.resize(bytes);
  return buffer.data();
}

}  // namespace

struct TreeAlgorithms::Node {
  int first = 0;
  int end = 0;
  Extent whole;
  std::size_t slice_bytes = 0;

  Extent slice_of(int rank) const { return whole.part(rank - first, slice_bytes); }

  /// Calls `visit(rank, overlap)` for each rank whose slice overlaps `extent`.
  template <class Visit>
  void for_each_holder(Extent extent, Visit visit) const {
    const std::size_t stop = extent.offset + extent.size;
    for (std::size_t offset = extent.offset; offset < stop;) {
      const std::size_t index = offset / slice_bytes;
      const std::size_t next = std::min(stop, (index + 1) * slice_bytes);
      visit(first + static_cast<int>(index), Extent{offset, next - offset});
      offset = next;
    }
  }
};

TreeAlgorithms::TreeAlgorithms(Streams& streams, std::size_t chunk_bytes)
    : streams_(streams), batch_(streams), chunk_bytes_(chunk_bytes) {}

bool TreeAlgorithms::can_run(const Call& call) {
  return call.reduces() || call.kind == CollectiveKind::Broadcast ||
         call.kind == CollectiveKind::AllGather;
}

/// The node of up to `span` ranks that `rank` is in.
TreeAlgorithms::Node TreeAlgorithms::node_of(int rank, int span) const {
  const int first = rank - rank % span;
  const int size = std::min(span, streams_.size() - first);
  std::size_t slice_bytes = divide_up(bytes_, size);
  if (!has_blocks_) slice_bytes = std::max(slice_bytes, std::min(kSmallestSlice, chunk_bytes_));
  if (!has_blocks_ || size < streams_.size()) slice_bytes = round_up(slice_bytes, kCacheLine);
  return {first, first + size, {0, bytes_}, slice_bytes};
}

Task TreeAlgorithms::move() {
  co_await until([this] { return batch_.advance(); });
}

Task TreeAlgorithms::go_up(const Call& call, std::span<const std::byte> input, std::byte* result) {
  const int rank = streams_.rank();
  const std::byte* held = input.data();
  std::size_t width = 1;  // 2 once 16-bit floats have become float32.

  for (int span = 1; span < streams_.size(); span *= kTreeRadix) {
    const Node parent = node_of(rank, span * kTreeRadix);
    const Extent from = node_of(rank, span).slice_of(rank);
    const Extent to = parent.slice_of(rank);
    const auto own_copy = [&](Extent piece) {
      return std::span(held + (piece.offset - from.offset) * width, piece.size * width);
    };
    parent.for_each_holder(from,
                           [&](int peer, Extent piece) { batch_.send(peer, own_copy(piece)); });

    std::vector<Partial> children;
    std::byte* inbox =
        at_least(inbox_, divide_up(parent.end - parent.first, span) * to.size * width);
    for (int first = parent.first; first < parent.end; first += span, inbox += to.size * width) {
      children.push_back({inbox, 1, width == 2});
      node_of(first, span).for_each_holder(to, [&](int peer, Extent piece) {
        const std::span place(inbox + (piece.offset - to.offset) * width, piece.size * width);
        if (peer == rank) copy_bytes(place.data(), own_copy(piece).data(), place.size());
        batch_.receive(peer, place);
      });
    }
    co_await move();

    const std::size_t count = to.size / size_of(call.dtype);
    if (span * kTreeRadix >= streams_.size()) {
      finish_tree(call.reduction(), children, result, count);
    } else {
      width = is_half(call.dtype) ? 2 : 1;
      held = at_least(partial_, to.size * width);
      reduce_subtree(call.reduction(), children, partial_.data(), count);
    }
  }
}

Task TreeAlgorithms::go_down(std::span<std::byte> data) {
  const int rank = streams_.rank();
  int span = 1;
  while (span * kTreeRadix < streams_.size()) span *= kTreeRadix;

  for (; span > 0; span /= kTreeRadix) {
    const Node parent = node_of(rank, span * kTreeRadix);
    for (int first = parent.first; first < parent.end; first += span) {
      node_of(first, span).for_each_holder(parent.slice_of(rank), [&](int peer, Extent piece) {
        batch_.send(peer, piece.of(data));
      });
    }
    parent.for_each_holder(node_of(rank, span).slice_of(rank),
                           [&](int peer, Extent piece) { batch_.receive(peer, piece.of(data)); });
    co_await move();
  }
}

Task TreeAlgorithms::run(const Call& call) {
  has_blocks_ =
      call.kind == CollectiveKind::ReduceScatter || call.kind == CollectiveKind::AllGather;
  const std::size_t blocks = has_blocks_ ? streams_.size() : 1;
  const Extent block{0, call.count * size_of(call.dtype)};
  const std::size_t part_bytes =
      round_up(divide_up(kChunksInPart * chunk_bytes_, blocks), kCacheLine);

  for (std::size_t index = 0; index < divide_up(block.size, part_bytes); ++index) {
    const Extent part = block.part(index, part_bytes);
    bytes_ = blocks * part.size;
    Task task =
        has_blocks_ ? run_on_blocks(call, part) : run_on_part(call, part.of(call.output_bytes()));
    co_await task;
  }
}

/// All-reduce, reduce and broadcast. A root deals with the ranks of the top node directly.
Task TreeAlgorithms::run_on_part(const Call& call, std::span<std::byte> part) {
  const int rank = streams_.rank();
  const bool is_root = rank == call.root;
  const Node top = node_of(0, streams_.size());
  const Extent mine = top.slice_of(rank);
  // A rank that gets no result must leave its buffer as it is.
  const bool gets_result = call.fans_out() ? !is_root : call.gives_all_to(rank);
  const std::span<std::byte> data =
      gets_result ? part : std::span(at_least(staged_, bytes_), bytes_);

  if (call.reduces()) {
    co_await go_up(call, part, mine.of(data).data());
  } else if (is_root) {
    copy_bytes(mine.of(data).data(), mine.of(part).data(), mine.size);
    top.for_each_holder(top.whole,
                        [&](int peer, Extent slice) { batch_.send(peer, slice.of(part)); });
    co_await move();
  } else {
    batch_.receive(call.root, mine.of(data));
    co_await move();
  }

  if (call.kind != CollectiveKind::Reduce) {
    co_await go_down(data);
  } else if (is_root) {
    top.for_each_holder(top.whole,
                        [&](int peer, Extent slice) { batch_.receive(peer, slice.of(data)); });
    co_await move();
  } else {
    batch_.send(call.root, mine.of(data));
    co_await move();
  }
}

/// Reduce-scatter and all-gather. The same `part` of every block is staged, end to end.
Task TreeAlgorithms::run_on_blocks(const Call& call, Extent part) {
  const std::size_t block_bytes = call.count * size_of(call.dtype);
  const std::span staged(at_least(staged_, bytes_), bytes_);
  const auto staged_part = [&](int rank) { return staged.data() + rank * part.size; };
  const std::byte* input = call.input_bytes().data() + part.offset;
  std::byte* output = call.output_bytes().data() + part.offset;

  if (call.reduces()) {
    for (int rank = 0; rank < streams_.size(); ++rank) {
      copy_bytes(staged_part(rank), input + rank * block_bytes, part.size);
    }
    co_await go_up(call, staged, output);
    co_return;
  }
  copy_bytes(staged_part(streams_.rank()), input, part.size);
  co_await go_down(staged);
  for (int rank = 0; rank < streams_.size(); ++rank) {
    copy_bytes(output + rank * block_bytes, staged_part(rank), part.size);
  }
}

}  // namespace tutti::detail
