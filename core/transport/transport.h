#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tutti/backend.h>

#include "core/transport/algorithms.h"
#include "core/transport/call.h"
#include "core/transport/call_header.h"
#include "core/transport/header_exchange.h"
#include "core/transport/hosts.h"
#include "core/transport/mailbox.h"
#include "core/transport/rank_map.h"
#include "core/transport/streams.h"
#include "core/transport/task.h"
#include "core/transport/tree_algorithms.h"
#include "core/transport/vote.h"

namespace tutti::detail {

/// Who advances async calls.
enum class Driving {
  ByThread,     ///< A progress thread, and any thread that waits.
  ByAnyCaller,  ///< Any thread that waits.
  ByOwnCaller,  ///< The thread that made them.
};

struct TransportTuning {
  /// Collectives with no more input than this, on all ranks together, ride with their headers.
  std::size_t small_bytes = std::size_t{256} << 10;
  std::size_t chunk_bytes = std::size_t{1} << 20;
  Driving driving = Driving::ByThread;
  /// Each step of the exchange of headers multiplies the hosts that a rank has heard from by this.
  int radix = 2;
  /// Larger groups vote instead of exchanging headers, and use `TreeAlgorithms`.
  int largest_small_group = 32;

  /// With no part of a message larger than `limit`.
  TransportTuning limited_to(std::size_t limit) const {
    TransportTuning tuning = *this;
    tuning.small_bytes = std::min(small_bytes, limit);
    tuning.chunk_bytes = std::min(chunk_bytes, limit);
    return tuning;
  }
};

/// Runs a group's calls on CPU memory over a `Backend`. `shm` and the two levels derive from it,
/// because they also replace the exchange of headers or the source of memory.
///
/// Only the group's driver uses it, apart from `allocate`.
///
/// Every collective opens with the same exchange, in which each rank gets a call header from each
/// other rank. Ranks that disagree therefore never wait for each other in vain, and all of them
/// find out. In a large group it opens with a `Vote`, and the headers follow only if they are
/// needed.
class Transport {
 public:
  /// A group of one rank needs no `backend`.
  Transport(const RankMap& rank_map, std::unique_ptr<Backend> backend,
            const TransportTuning& tuning);
  /// Headers cross the network once for each of the `hosts`.
  Transport(RankMap rank_map, const Hosts& hosts, std::unique_ptr<Backend> backend,
            const TransportTuning& tuning);
  virtual ~Transport();

  /// One collective at a time, and beside it one send for each peer and any receives.
  /// `call` must outlive the task.
  Task perform(const Call& call);

  // A short cut for a small collective, whose time would mostly go into making and polling tasks.
  // If `open` returns true, the call may be finished by `try_to_finish`. At any time before that,
  // `perform` can take it over.

  /// Posts the call's header and data, if both the call and this transport allow that.
  bool open(const Call& call);
  /// False while a header is missing, and for ever if the headers disagree.
  bool try_to_finish(const Call& call);

  /// Collective, and made while no other is pending. Zeroed memory, aligned to a cache line.
  virtual std::shared_ptr<void> allocate(std::size_t bytes);
  /// Changes whenever a task gets further.
  virtual std::uint64_t moves() const {
    return collective_lane_.moves() + message_lane_.moves() + native_moves_;
  }
  virtual void wait(std::chrono::nanoseconds limit);
  virtual void abort() noexcept;

  Backend& backend() { return *backend_; }
  Mailbox& mailbox() { return mailbox_; }
  const RankMap& rank_map() const { return rank_map_; }
  Driving driving() const { return rank_map_.size() > 1 ? tuning_.driving : Driving::ByAnyCaller; }

 protected:
  /// Gives this rank's header to all, and fills `headers_`, which stay valid until the next
  /// exchange or transfer. If the payload `is_input`, this rank's own entry may lack it.
  virtual Task exchange(CallHeader header, std::span<const std::byte> payload, bool is_input);
  /// The halves of an `exchange` of input. The first is false where they cannot be had apart.
  virtual bool post_input(const CallHeader& /*header*/, std::span<const std::byte> /*input*/) {
    return false;
  }
  virtual bool have_all_headers() { return false; }
  /// The payload of a call that is too large to ride with its header.
  virtual std::span<const std::byte> announce(const Call& call);
  /// Moves the data of a call on which all ranks agree.
  virtual Task transfer(const Call& call);

  /// No payload is longer.
  static std::size_t payload_limit(const TransportTuning& tuning, int size);

  Streams& collective_lane() { return collective_lane_; }

  std::vector<const CallHeader*> headers_;

 private:
  Task perform_alone(const Call& call);
  Task perform_collective(const Call& call);
  Task perform_after_vote(const Call& call);
  bool rides_with_header(const Call& call) const;
  std::span<const std::byte> small_payload(const Call& call) const;
  void gather_news(const Call& call) const;
  void collect_payloads(const Call& call);
  Task gather_strings(const Call& call);
  Task report_mismatch(const Call& call);

  RankMap rank_map_;
  TransportTuning tuning_;
  std::unique_ptr<Backend> backend_;
  Streams collective_lane_;
  Streams message_lane_;
  Mailbox mailbox_{message_lane_, rank_map_};
  HeaderExchange header_exchange_;
  Algorithms algorithms_;
  // In a large group.
  std::optional<Vote> vote_;
  std::optional<TreeAlgorithms> tree_;
  std::uint64_t native_moves_ = 0;
  /// Whether `open` has posted the current collective.
  bool is_open_ = false;
  std::vector<const std::byte*> inputs_;
};

/// Zeroed memory of this process alone.
std::shared_ptr<void> allocate_private(std::size_t bytes);

}  // namespace tutti::detail
