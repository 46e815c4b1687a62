#include "backends/tcp/tcp_backend.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "backends/net/open_files.h"
#include "backends/net/socket.h"
#include "core/base/fail.h"
#include "core/base/stopwatch.h"
#include "core/control/control_plane.h"
#include "core/transport/lanes.h"

namespace tutti::detail {
namespace {

/// Small reads go through a buffer of this size, so that a header and its data cost one call.
constexpr std::size_t kReadAheadBytes = 8192;
/// A sleeper is woken for this much of a long message, and not for each packet.
constexpr std::size_t kMostBytesForWakeUp = std::size_t{1} << 20;
/// When a rank dies or leaves, the control channel reports it, and with the better explanation.
constexpr Seconds kTimeForControlChannel(3);
/// A rank that leaves gives up on its last bytes, and then its kernel may still try once more.
constexpr Seconds kTimeForLastBytes = Linger::kLimit + Seconds(2);

class TcpBackend : public InterruptibleBackend {
 public:
  /// Collective.
  TcpBackend(const SetUp& set_up, std::function<bool(int)> includes)
      : rank_map_(set_up.rank_map), control_(*set_up.control), streams_(kLanes * rank_map_.size()) {
    for (std::size_t index = 0; index < streams_.size(); ++index)
      streams_[index].peer = rank_map_.members[index / kLanes];
    if (control_.data_links().is_available()) {
      prepare_lines(set_up);
      return;
    }
    std::vector<Link> links =
        connect_mesh(set_up, {.connections_per_pair = kLanes, .includes = std::move(includes)});
    for (std::size_t index = 0; index < links.size(); ++index) {
      if (links[index]) attach(streams_[index], std::move(links[index]));
    }
  }

  std::string name() const override { return "tcp"; }

  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override {
    Stream& stream = stream_to(peer, lane);
    if (!stream.link && !find_link(stream, POLLOUT)) {
      const int index = static_cast<int>(lane);
      if (!std::exchange(stream.is_requested, true))
        lines_->open({stream.peer, lines_->first_number() + index}, first_numbers_[peer] + index);
      return 0;
    }
    return account(stream, POLLOUT, stream.link->send(bytes));
  }

  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override {
    Stream& stream = stream_to(peer, lane);
    if (!stream.link && !find_link(stream, POLLIN)) return 0;  // The sender opens it.
    if (stream.unread.empty()) {
      // A collective receives into the very place of a message, so all of these bytes will come.
      if (lane == Lane::Collective) stream.expected = bytes.size();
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
    if (lines_ && take_new_links()) return;
    if (lines_) watched_.push_back(lines_->watch());
    for (Stream& stream : streams_) {
      if (stream.awaited == 0) continue;
      check_peer_is_there(stream);
      // Whoever still waits stalls again. A receive from any rank may have been served by another.
      const short awaited = std::exchange(stream.awaited, 0);
      if (!stream.link) continue;
      if ((awaited & POLLIN) != 0) wake_only_for_expected(stream);
      watched_.push_back(stream.link->watch(awaited));
    }
    if (interrupts_) watched_.push_back({interrupts_.get(), POLLIN, 0});
    const timespec timeout{limit.count() / 1'000'000'000, limit.count() % 1'000'000'000};
    ppoll(watched_.data(), watched_.size(), &timeout, nullptr);
    eventfd_t ignored = 0;
    if (interrupts_ && watched_.back().revents != 0) eventfd_read(interrupts_.get(), &ignored);
  }

  bool allow_interrupts() override {
    if (interrupts_) return true;
    // A child's copy does no harm, and listing it to be closed would take memory, and could throw.
    interrupts_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), OnFork::Keep);
    keep_room_above(interrupts_);
    return static_cast<bool>(interrupts_);
  }

  void interrupt() override { eventfd_write(interrupts_.get(), 1); }

 private:
  struct Stream {
    int peer = 0;                      ///< As a rank of the job.
    std::shared_ptr<const Link> link;  ///< In a large job, null until it is needed.
    bool is_requested = false;
    short awaited = 0;         ///< The directions that have stalled, as events of `poll`.
    std::size_t expected = 0;  ///< By the receive that has stalled, if that is known.
    int low_water_mark = 1;
    std::optional<Stopwatch> broken_for;
    std::optional<Stopwatch> stalled_after_goodbye;
    std::vector<std::byte> read_ahead;
    std::span<std::byte> unread;
  };

  Stream& stream_to(int peer, Lane lane) { return streams_[stream_index(peer, lane)]; }

  void prepare_lines(const SetUp& set_up) {
    make_room_for_files(1, fmt::format("rank {}", rank_map_.members[rank_map_.rank]));
    lines_.emplace(control_.data_links(), kLanes);
    for (const std::string& number : set_up.all_gather(pack(lines_->first_number())))
      first_numbers_.push_back(unpack<int>(number));
  }

  void attach(Stream& stream, Link link) {
    stream.link = control_.linger().share(stream.peer, std::move(link));
  }

  bool take_new_links() {
    if (!lines_->has_news()) return false;
    for (auto& [line, link] : lines_->take()) {
      const auto first = std::ranges::find(streams_, line.peer, &Stream::peer);
      if (first != streams_.end())
        attach(first[line.number - lines_->first_number()], std::move(link));
    }
    return true;
  }

  /// For a stream that has had no link so far: whether it has one now.
  bool find_link(Stream& stream, short direction) {
    take_new_links();
    if (!stream.link) stream.awaited |= direction;
    return stream.link != nullptr;
  }

  std::size_t read(Stream& stream, std::span<std::byte> bytes) {
    return account(stream, POLLIN, stream.link->receive(bytes));
  }

  static void wake_only_for_expected(Stream& stream) {
    // TLS may have taken most of a record from the socket already.
    const std::size_t taken = stream.link->tls() != nullptr ? 2 * kTlsRecordBytes : 0;
    const bool is_long = stream.expected >= kReadAheadBytes + taken;
    const int mark =
        is_long ? static_cast<int>(std::min(stream.expected - taken, kMostBytesForWakeUp)) : 1;
    if (std::exchange(stream.low_water_mark, mark) != mark) set_low_water_mark(*stream.link, mark);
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
    if (!control_.membership().has_said_goodbye(stream.peer)) return;
    if (!stream.stalled_after_goodbye) stream.stalled_after_goodbye.emplace();
    if (stream.stalled_after_goodbye->elapsed() < kTimeForLastBytes) return;
    throw Error(control_.membership().departure_kind(),
                fmt::format("rank {} has left, and its last data never reached rank {}. Check the "
                            "network between them, and call close() before leaving.",
                            stream.peer, rank_map_.members[rank_map_.rank]),
                {stream.peer});
  }

  RankMap rank_map_;
  ControlPlane& control_;
  std::vector<Stream> streams_;
  /// In a large job: this rank's lines, and the number of each peer's first.
  std::optional<DataLinks::Bundle> lines_;
  std::vector<int> first_numbers_;
  std::vector<pollfd> watched_;
  Descriptor interrupts_;
};

}  // namespace

std::unique_ptr<InterruptibleBackend> make_tcp_backend(const SetUp& set_up,
                                                       std::function<bool(int)> includes) {
  return std::make_unique<TcpBackend>(set_up, std::move(includes));
}

}  // namespace tutti::detail
