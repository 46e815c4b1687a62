// For authors of backends. A backend moves bytes; Tutti builds every collective on that, and adds
// argument checks, agreement between ranks, deadlines and the detection of lost ranks.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <tutti/export.h>
#include <tutti/options.h>
#include <tutti/view.h>

namespace tutti {

/// What a `BackendFactory` is given: the group for which it makes a backend.
struct BackendContext {
  int rank = 0;
  int size = 1;
  /// If true, `Backend::start` must decline reductions that it would sum in an order of its own.
  bool reproducible = false;
  /// For swapping addresses. Valid during the factory's call.
  AllGather all_gather = {};
};

/// Two independent byte streams run from each rank to each other rank.
enum class Lane : std::uint8_t { Collective, PointToPoint };

/// Which of the collectives of `Communicator` a call is.
enum class CollectiveKind : std::uint8_t {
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
  Barrier,
};

/// A call as `Communicator` describes it. In-place calls have the same input and output.
struct Collective {
  CollectiveKind kind = CollectiveKind::Barrier;
  ConstView input = {};
  View output = {};
  Op op = Op::Sum;
  int root = 0;
  /// The length of each rank's block, in elements, where the call is uneven.
  std::span<const std::size_t> input_counts = {};
  std::span<const std::size_t> output_counts = {};
  /// Alike on all ranks. True if each has made a blocking call, and so stays in it until it is
  /// done. The `Operation` may then block, although no timeout or lost rank can interrupt it
  /// meanwhile.
  bool may_block = false;
};

/// A collective that a backend runs itself. It is destroyed unfinished if the job fails.
class TUTTI_API Operation {
 public:
  virtual ~Operation() = default;
  /// Advances without blocking, unless `may_block` was set. True once the output is complete.
  virtual bool test() = 0;
  /// Any number that grows as it gets further. While that stands still, Tutti tests less often and
  /// the call's timeout runs.
  virtual std::uint64_t progress() const { return 0; }
};

/// Moves bytes between the ranks of one group. One thread calls it at a time, though not always the
/// same thread. Views are in CPU memory. Report a failure by throwing. A lost peer needs no report:
/// just move no more bytes.
class TUTTI_API Backend {
 public:
  virtual ~Backend() = default;

  /// What `Communicator::backend` gives.
  virtual std::string name() const = 0;

  /// Takes what it can of `bytes` without blocking and returns how many. Tutti calls again with the
  /// rest, at the same address. Bytes that were taken must arrive without further calls, also
  /// if the backend is destroyed or the process exits.
  virtual std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) = 0;
  /// Fills the start of `bytes` with what has arrived, without blocking, and returns how many.
  virtual std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) = 0;

  /// Sleeps until a stalled send or receive may go on, at most for `limit`. By default, naps.
  virtual void wait(std::chrono::nanoseconds limit);

  /// Offers a collective on which all ranks agree. Null, on all ranks alike, leaves it to Tutti.
  /// Decline any kind, type or operation that you do not know: later versions may add some. Only
  /// the root has a scatter's input or a gather's output, so do not decide by those.
  /// Tutti runs small ones itself, inside the exchange that compares the ranks' calls.
  /// `collective` outlives the result.
  virtual std::unique_ptr<Operation> start(const Collective& collective);

  /// The job has failed: stop touching the caller's memory. Only the destructor follows.
  virtual void abort() noexcept;
};

}  // namespace tutti
