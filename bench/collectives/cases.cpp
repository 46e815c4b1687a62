#include "bench/collectives/cases.h"

#include <algorithm>
#include <array>

namespace tutti::bench {
namespace {

constexpr std::array<std::string_view, 12> kNames = {
    "all_reduce",   "reduce",  "broadcast",      "all_gather", "all_gather_uneven",
    "gather",       "scatter", "reduce_scatter", "all_to_all", "all_to_all_uneven",
    "send_receive", "barrier"};

bool has_blocks(Kind kind) {
  return kind != Kind::AllReduce && kind != Kind::Reduce && kind != Kind::Broadcast &&
         kind != Kind::SendReceive;
}

/// Neighbouring blocks hold half of `block` and one and a half times it, so the total stays.
std::size_t uneven(std::size_t block, int index, int ranks) {
  if (index == ranks - 1 && index % 2 == 0) return block;
  return index % 2 == 0 ? block - block / 2 : block + block / 2;
}

}  // namespace

std::span<const std::string_view> kind_names() { return kNames; }

bool is_reduction(Kind kind) {
  return kind == Kind::AllReduce || kind == Kind::Reduce || kind == Kind::ReduceScatter;
}

bool is_rooted(Kind kind) {
  return kind == Kind::Reduce || kind == Kind::Broadcast || kind == Kind::Gather ||
         kind == Kind::Scatter;
}

double bus_factor(Kind kind, int ranks) {
  const double others = static_cast<double>(ranks - 1) / ranks;
  if (kind == Kind::AllReduce) return 2 * others;
  return has_blocks(kind) ? others : 1;
}

Case make_case(Kind kind, std::size_t bytes, DType dtype, Op op, int root, int rank, int ranks) {
  Case call{kind, dtype, op, root};
  if (kind == Kind::Barrier) return call;
  const std::size_t blocks = has_blocks(kind) ? ranks : 1;
  const std::size_t block = std::max<std::size_t>(bytes / size_of(dtype) / blocks, bytes > 0);
  const bool is_root = rank == root;
  call.count = call.input_count = block * blocks;
  call.in_place = kind == Kind::AllReduce || kind == Kind::Reduce || kind == Kind::Broadcast;

  switch (kind) {
    case Kind::AllReduce:
      call.expected = {{block, std::nullopt, 0}};
      break;
    case Kind::Reduce:
      call.expected = {{block, is_root ? std::nullopt : std::optional(rank), 0}};
      break;
    case Kind::Broadcast:
      if (!is_root) call.input_count = 0;
      call.expected = {{block, root, 0}};
      break;
    case Kind::AllGather:
    case Kind::AllGatherUneven:
    case Kind::Gather:
      for (int peer = 0; peer < ranks; ++peer) {
        const auto count = kind == Kind::AllGatherUneven ? uneven(block, peer, ranks) : block;
        if (peer == rank) call.input_count = count;
        if (kind != Kind::Gather || is_root) call.expected.push_back({count, peer, 0});
      }
      break;
    case Kind::Scatter:
      if (!is_root) call.input_count = 0;
      call.expected = {{block, root, rank * block}};
      break;
    case Kind::ReduceScatter:
      call.expected = {{block, std::nullopt, rank * block}};
      break;
    case Kind::AllToAll:
    case Kind::AllToAllUneven:
      for (int peer = 0; peer < ranks; ++peer) {
        const auto between = [&](int from, int to) {
          return kind == Kind::AllToAll ? block : uneven(block, (from + to) % ranks, ranks);
        };
        std::size_t offset = 0;
        for (int before = 0; before < rank; ++before) offset += between(peer, before);
        call.input_blocks.push_back(between(rank, peer));
        call.expected.push_back({between(peer, rank), peer, offset});
      }
      break;
    case Kind::SendReceive:
      call.expected = {{block, (rank + ranks - 1) % ranks, 0}};
      break;
    case Kind::Barrier:
      break;
  }
  for (const Segment& segment : call.expected) {
    call.output_blocks.push_back(segment.count);
    call.output_count += segment.count;
  }
  return call;
}

void call_tutti(const Communicator& world, const Case& call, View input, View output) {
  switch (call.kind) {
    case Kind::AllReduce:
      return world.all_reduce(output, call.op);
    case Kind::Reduce:
      return world.reduce(output, call.root, call.op);
    case Kind::Broadcast:
      return world.broadcast(output, call.root);
    case Kind::AllGather:
      return world.all_gather(input, output);
    case Kind::AllGatherUneven:
      return world.all_gather_uneven(input, output, call.output_blocks);
    case Kind::Gather:
      return world.gather(input, output, call.root);
    case Kind::Scatter:
      return world.scatter(input, output, call.root);
    case Kind::ReduceScatter:
      return world.reduce_scatter(input, output, call.op);
    case Kind::AllToAll:
      return world.all_to_all(input, output);
    case Kind::AllToAllUneven:
      return world.all_to_all_uneven(input, call.input_blocks, output, call.output_blocks);
    case Kind::SendReceive: {
      Work sending = world.send_async(input, (world.rank() + 1) % world.size());
      world.receive(output, *call.expected[0].source);
      return sending.wait();
    }
    case Kind::Barrier:
      return world.barrier();
  }
}

}  // namespace tutti::bench
