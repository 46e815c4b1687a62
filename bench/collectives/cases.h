// The collectives that tutti-bench knows: their buffers, their calls and their right results.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <tutti/comm.h>

namespace tutti::bench {

enum class Kind {
  AllReduce,
  Reduce,
  Broadcast,
  AllGather,
  AllGatherUneven,
  Gather,
  Scatter,
  ReduceScatter,
  AllToAll,
  AllToAllUneven,
  SendReceive,
  Barrier,
};

/// In the order of `Kind`.
std::span<const std::string_view> kind_names();
bool is_reduction(Kind kind);
bool is_rooted(Kind kind);
/// nccl-tests' factor from algorithm bandwidth to bus bandwidth.
double bus_factor(Kind kind, int ranks);

/// A run of the output, and where in the inputs it comes from.
struct Segment {
  std::size_t count = 0;
  /// Empty: all ranks, combined.
  std::optional<int> source;
  std::size_t source_offset = 0;
};

/// One call, as one rank makes it.
struct Case {
  Kind kind = {};
  DType dtype = {};
  Op op = {};
  int root = 0;
  /// The elements that the size column counts: all ranks' blocks together.
  std::size_t count = 0;
  std::size_t input_count = 0;
  std::size_t output_count = 0;
  /// The input is the start of the output.
  bool in_place = false;
  std::vector<std::size_t> input_blocks = {};
  std::vector<std::size_t> output_blocks = {};
  std::vector<Segment> expected = {};
};

/// Rounds `bytes` down to whole elements and blocks, but not below one element for each block.
Case make_case(Kind kind, std::size_t bytes, DType dtype, Op op, int root, int rank, int ranks);

void call_tutti(const Communicator& world, const Case& call, View input, View output);

}  // namespace tutti::bench
