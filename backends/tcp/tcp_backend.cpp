#include "backends/tcp/tcp_backend.h"

#include <poll.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/base/fail.h"
#include "core/base/stopwatch.h"
#include "core/control/control_plane.h"
#include "core/transport/lanes.h"

namespace tutti::detail {
namespace {

/// Small reads go through a buffer of this size, so that a header and its data cost one call.
constexpr std::size_t kReadAheadBytes = 8192;
/// When a rank dies or leaves, the control channel reports it, and with the better explanation.
constexpr Seconds kTimeForControlChannel(3);
/// A rank that leaves gives up on its last bytes, and then its kernel may still try once more.
constexpr Seconds kTimeForLastBytes = Linger::kLimit + Seconds(2);

class TcpBackend : public Backend {
 public:
  TcpBackend(RankMap rank_map, std::vector<Link> links, ControlPlane& control)
      : rank_map_(std::move(rank_map)), membership_(control.membership()), streams_(links.size()) {
    for (std::size_t index = 0; index < links.size(); ++index) {
      Stream& stream = streams_[index];
      stream.peer = rank_map_.members[index / kLanes];
      if (links[index]) stream.link = control.linger().share(stream.peer, std::move(links[index]));
    }
  }

  std::string name() const override { return "tcp"; }

  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override {
    Stream& stream = stream_to(peer, lane);
    return account(stream, POLLOUT, stream.link->send(bytes));
  }

  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override {
    Stream& stream = stream_to(peer, lane);
    if (stream.unread.empty()) {
      if (bytes.size() >= kReadAheadBytes) return read(stream, bytes);
      stream.read_ahead.resize(kReadAheadBytes);
      stream.unread = std::span(stream.read_ahead).first(read(stream, stream.read_ahead));
    }
    const std::size_t size = std::min(bytes.size(), stream.unread.size());
    std::memcpy(bytes.data(), stream.unread.data(), size);
    stream.unread = stream.unread.subspan(size);
    return size;
  }

  void wait(std::chrono::nanoseconds limit) override {
    watched_.clear();
    for (Stream& stream : streams_) {
      if (stream.awaited == 0) continue;
      check_peer_is_there(stream);
      watched_.push_back(stream.link->watch(stream.awaited));
    }
    const timespec timeout{limit.count() / 1'000'000'000, limit.count() % 1'000'000'000};
    ppoll(watched_.data(), watched_.size(), &timeout, nullptr);
  }

 private:
  struct Stream {
    int peer = 0;  ///< As a rank of the job.
    std::shared_ptr<const Link> link;
    short awaited = 0;  ///< The directions that have stalled, as events of `poll`.
    std::optional<Stopwatch> broken_for;
    std::optional<Stopwatch> stalled_after_goodbye;
    std::vector<std::byte> read_ahead;
    std::span<std::byte> unread;
  };

  Stream& stream_to(int peer, Lane lane) { return streams_[stream_index(peer, lane)]; }

  std::size_t read(Stream& stream, std::span<std::byte> bytes) {
    return account(stream, POLLIN, stream.link->receive(bytes));
  }

  /// Notes the outcome of a send or a receive, and returns how many bytes it moved.
  std::size_t account(Stream& stream, short direction, std::optional<std::size_t> moved) {
    if (moved == 0U) {
      stream.awaited |= direction;
      return 0;
    }
    stream.awaited &= ~direction;
    stream.stalled_after_goodbye.reset();
    if (moved) return *moved;
    if (const std::optional<std::string> tampering = stream.link->tampering()) {
      throw Error(ErrorKind::RankLost,
                  fmt::format("the connection between rank {} and rank {} {}",
                              rank_map_.members[rank_map_.rank], stream.peer, *tampering),
                  {stream.peer});
    }
    if (!stream.broken_for) stream.broken_for.emplace();
    if (stream.broken_for->elapsed() < kTimeForControlChannel) return 0;
    throw Error(
        ErrorKind::RankLost,
        fmt::format("the connection from rank {} to rank {} broke. Check the network between them.",
                    rank_map_.members[rank_map_.rank], stream.peer),
        {stream.peer});
  }

  /// If a peer's network has gone with it, nothing tells that its connections have ended.
  void check_peer_is_there(Stream& stream) const {
    if (!membership_.has_said_goodbye(stream.peer)) return;
    if (!stream.stalled_after_goodbye) stream.stalled_after_goodbye.emplace();
    if (stream.stalled_after_goodbye->elapsed() < kTimeForLastBytes) return;
    throw Error(ErrorKind::RankLost,
                fmt::format("rank {} has left, and its last data never reached rank {}. Check the "
                            "network between them, and call close() before leaving.",
                            stream.peer, rank_map_.members[rank_map_.rank]),
                {stream.peer});
  }

  RankMap rank_map_;
  const Membership& membership_;
  std::vector<Stream> streams_;
  std::vector<pollfd> watched_;
};

}  // namespace

std::unique_ptr<Backend> make_tcp_backend(const SetUp& set_up, std::function<bool(int)> includes) {
  return std::make_unique<TcpBackend>(
      set_up.rank_map,
      connect_mesh(set_up, {.connections_per_pair = kLanes, .includes = std::move(includes)}),
      *set_up.control);
}

}  // namespace tutti::detail
