#include "core/transport/algorithms.h"

#include <algorithm>

#include "core/transport/slices.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kMostScratchBytes = std::size_t{8} << 20;

}  // namespace

void collect(const Call& call, int rank, std::span<const std::byte* const> inputs) {
  std::byte* output = call.output_bytes().data();
  const std::size_t bytes = call.output.size_bytes();
  if (bytes == 0 || (call.kind == CollectiveKind::Reduce && rank != call.root)) return;
  if (call.kind == CollectiveKind::ReduceScatter) {
    std::vector<const std::byte*> blocks(inputs.begin(), inputs.end());
    for (const std::byte*& block : blocks) block += rank * bytes;
    reduce(call.reduction(), blocks, {&output, 1}, call.output.count());
  } else if (call.reduces()) {
    reduce(call.reduction(), inputs, {&output, 1}, call.output.count());
  } else if (call.fans_out()) {
    if (call.kind == CollectiveKind::Broadcast && rank == call.root) return;
    copy_bytes(output,
               inputs[call.root] + (call.kind == CollectiveKind::Scatter ? rank * bytes : 0),
               bytes);
  } else {
    const std::size_t block = bytes / inputs.size();
    const std::size_t offset = call.kind == CollectiveKind::AllToAll ? rank * block : 0;
    for (std::size_t peer = 0; peer < inputs.size(); ++peer) {
      copy_bytes(output + peer * block, inputs[peer] + offset, block);
    }
  }
}

Algorithms::Algorithms(Streams& streams, std::size_t chunk_bytes)
    : streams_(streams),
      part_bytes_(round_up(std::min(chunk_bytes, kMostScratchBytes / streams.size()), kCacheLine)) {
}

Task Algorithms::run(const Call& call) {
  if (call.reduces()) return reduce_slices(call);
  return call.kind == CollectiveKind::Broadcast ? broadcast(call) : move_blocks(call);
}

/// Part by part, each rank gets its slice from all, combines it and hands the result on.
Task Algorithms::reduce_slices(const Call& call) {
  const int rank = streams_.rank();
  const int size = streams_.size();
  const Slices slices(call, size);
  scratch_.resize(size * part_bytes_);
  std::vector<const std::byte*> inputs(size);
  Round round(streams_);

  for (std::size_t index = 0; index < slices.parts(part_bytes_); ++index) {
    const auto part_of = [&](int owner) { return slices[owner].part(index, part_bytes_); };
    const Extent mine = part_of(rank);
    for (int peer = 0; peer < size; ++peer) {
      round.to[peer] = part_of(peer).of(call.input_bytes());
      round.from[peer] = {scratch_.data() + peer * part_bytes_, mine.size};
      inputs[peer] = peer == rank ? round.to[peer].data() : round.from[peer].data();
    }
    co_await until([&] { return round.advance(); });

    std::byte* result = result_of(call, rank, mine);
    if (result == nullptr) result = scratch_.data() + rank * part_bytes_;
    reduce(call.reduction(), inputs, {&result, 1}, mine.size / size_of(call.dtype));

    for (int peer = 0; peer < size; ++peer) {
      if (call.gives_all_to(peer)) round.to[peer] = {result, mine.size};
      if (call.gives_all_to(rank)) round.from[peer] = part_of(peer).of(call.output_bytes());
    }
    co_await until([&] { return round.advance(); });
  }
}

/// The root deals slices out to the others, which swap each part while the next one arrives.
Task Algorithms::broadcast(const Call& call) {
  const int rank = streams_.rank();
  const std::span<std::byte> data = call.output_bytes();
  const Slices slices(data.size(), streams_.size() - 1);
  const auto part_of = [&](int owner, std::size_t index) {
    return slices[owner - (owner > call.root ? 1 : 0)].part(index, part_bytes_).of(data);
  };
  Round round(streams_);

  for (std::size_t index = 0; index <= slices.parts(part_bytes_); ++index) {
    for (int peer = 0; peer < streams_.size(); ++peer) {
      if (peer == rank) continue;
      if (rank == call.root) {
        round.to[peer] = part_of(peer, index);
      } else if (peer == call.root) {
        round.from[peer] = part_of(rank, index);
      } else if (index > 0) {
        round.to[peer] = part_of(rank, index - 1);
        round.from[peer] = part_of(peer, index - 1);
      }
    }
    co_await until([&] { return round.advance(); });
  }
}

/// Gathers, scatters and all-to-alls: each block goes straight to where it belongs.
Task Algorithms::move_blocks(const Call& call) {
  const int rank = streams_.rank();
  const int size = streams_.size();
  const bool deals_input = call.kind == CollectiveKind::Scatter ||
                           call.kind == CollectiveKind::AllToAll ||
                           call.kind == CollectiveKind::AllToAllUneven;
  const std::vector<Extent> sent = blocks_of(call.input, call.input_counts, size);
  const std::vector<Extent> received = blocks_of(call.output, call.output_counts, size);
  Round round(streams_);

  for (int peer = 0; peer < size; ++peer) {
    if (call.kind != CollectiveKind::Gather || peer == call.root) {
      round.to[peer] = deals_input ? sent[peer].of(call.input_bytes()) : call.input_bytes();
    }
    if (call.kind != CollectiveKind::Scatter) {
      round.from[peer] = received[peer].of(call.output_bytes());
    } else if (peer == call.root) {
      round.from[peer] = call.output_bytes();
    }
  }
  round.advance();  // Lets the peers start while this rank copies its own block.
  copy_bytes(round.from[rank].data(), round.to[rank].data(), round.from[rank].size());
  co_await until([&] { return round.advance(); });
}

}  // namespace tutti::detail
