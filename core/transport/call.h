// A call as it passes through the library, and the part of it on which ranks must agree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tutti/backend.h>

#include "core/reduce/reduce.h"

namespace tutti::detail {

/// Why a call is made, where its `CollectiveKind` does not say it.
enum class Purpose : std::uint8_t {
  Plain,
  Strings,
  Split,
  Allocate,
  Close,
  Regroup,
  Update,
  Send,
  Receive
};

/// Updates `weights[first, first + gradients.size())`, given those elements' combined gradients.
using UpdateTile = std::function<void(std::size_t first, std::span<const float> gradients)>;

/// The arguments of `reduce_update_gather` that a reduce-scatter lacks.
struct Update {
  View weights;
  const UpdateTile& tile;
  /// Set by a transport that has done the update and the all-gather in the same pass.
  bool is_done = false;
};

/// Bits that ride in a collective's header. Each rank gets those of all ranks, joined by OR.
using News = std::uint16_t;

/// The peer of `receive_any`.
inline constexpr int kAnyRank = -1;

/// Sends and receives keep their peer in `root`.
struct Call : Collective {
  Purpose purpose = Purpose::Plain;
  DType dtype = DType::UInt8;
  /// The count that all ranks share; 0 in uneven calls.
  std::size_t count = 0;
  CallOptions options = {};
  /// What `Op::Mean` divides by.
  int divisor = 1;
  /// Its number among the group's collectives, or among the messages to or from its peer. A receive
  /// that selects has none, and gives how many messages from its peer were received before it
  /// began.
  std::uint64_t sequence = 0;
  bool is_blocking = false;
  /// The transport only compares the ranks' calls: another library moves the data.
  bool agrees_only = false;
  /// `options.lossy`, where that makes a difference.
  bool is_lossy = false;
  std::vector<std::string>* strings = nullptr;
  Update* update = nullptr;
  /// Where `receive_any` leaves its result.
  int* sender = nullptr;
  /// This rank's, and where those of all go, if anywhere.
  News news = 0;
  News* heard = nullptr;

  bool is_message() const { return purpose == Purpose::Send || purpose == Purpose::Receive; }
  bool selects() const { return purpose == Purpose::Receive && options.select_by_tag; }
  bool is_on_cpu() const { return input.device().is_cpu() && output.device().is_cpu(); }
  bool reduces() const {
    using enum CollectiveKind;
    return kind == AllReduce || kind == Reduce || kind == ReduceScatter;
  }
  bool is_uneven() const {
    return kind == CollectiveKind::AllGatherUneven || kind == CollectiveKind::AllToAllUneven;
  }
  /// Whether only the root has an input.
  bool fans_out() const {
    return kind == CollectiveKind::Broadcast || kind == CollectiveKind::Scatter;
  }
  /// Whether `rank` gets the whole result of this reduction.
  bool gives_all_to(int rank) const {
    return kind == CollectiveKind::AllReduce || (kind == CollectiveKind::Reduce && rank == root);
  }
  Reduction reduction() const { return {dtype, op, divisor}; }
  std::span<const std::byte> input_bytes() const {
    return {static_cast<const std::byte*>(input.data()), input.size_bytes()};
  }
  std::span<std::byte> output_bytes() const {
    return {static_cast<std::byte*>(output.data()), output.size_bytes()};
  }
};

struct Signature {
  std::uint64_t count = 0;
  std::uint64_t tag = 0;
  std::uint32_t sequence = 0;
  std::int32_t root = 0;
  CollectiveKind kind = {};
  Purpose purpose = {};
  DType dtype = {};
  Op op = {};
  std::uint16_t agrees_only = 0;
  std::uint16_t is_lossy = 0;

  Signature() = default;
  explicit Signature(const Call& call)
      : count(call.count),
        tag(call.options.tag),
        sequence(static_cast<std::uint32_t>(call.sequence)),
        root(call.root),
        kind(call.kind),
        purpose(call.purpose),
        dtype(call.dtype),
        op(call.op),
        agrees_only(call.agrees_only),
        is_lossy(call.is_lossy) {}

  friend bool operator==(const Signature&, const Signature&) = default;
};

/// "all_reduce", "send", ...
const char* name_of(const Call& call);
std::string_view file_name(const CallSite& site);
/// "all_reduce(float32[1024], sum)  at train.cpp:88"
std::string describe(const Call& call);

/// Copies, unless `to` is `from` already.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size) {
  if (size != 0 && to != from) std::memcpy(to, from, size);
}

}  // namespace tutti::detail
