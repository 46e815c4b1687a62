#include "core/control/control_channel.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <new>

#include "core/base/fail.h"
#include "core/base/threads.h"

namespace tutti::detail {

namespace {

/// A message goes behind its length, as `FrameBuffer` expects.
using FrameLength = std::uint64_t;
constexpr std::size_t kReservedFrame = sizeof(FrameLength) + ControlChannel::kReserveBytes;

/// The thread wakes at least this often, so a gap twice as long means that it was suspended.
constexpr Seconds kLongestWait(0.5);

}  // namespace

ControlChannel::ControlChannel(int rank, std::vector<Link> links, Seconds heartbeat_timeout)
    : rank_(rank),
      peers_(links.size()),
      watched_(links.size() + 1),
      heartbeat_timeout_(heartbeat_timeout),
      beat_interval_(std::min(Seconds(1), heartbeat_timeout / 8)),
      awake_(links.size() > 1 ? 2 * kLongestWait : kForever) {  // A lone rank has no thread.
  for (std::size_t peer = 0; peer < links.size(); ++peer) {
    peers_[peer].is_lost = !links[peer];
    peers_[peer].link = std::move(links[peer]);
    peers_[peer].unsent.reserve(2 * kReservedFrame);
  }
}

void ControlChannel::start(Listener listener) {
  listener_ = std::move(listener);
  if (peers_.size() < 2) return;
  wake_up_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake_up_) fail_errno("create an event descriptor");
  thread_ = start_thread("tutti-heartbeat", [this] { run(); });
}

void ControlChannel::stop() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  eventfd_write(wake_up_.get(), 1);
  thread_.join();
}

void ControlChannel::send(int peer, std::string_view message) {
  const std::lock_guard lock(mutex_);
  std::string& unsent = peers_[peer].unsent;
  unsent.reserve(unsent.size() + sizeof(FrameLength) + message.size() + kReservedFrame);
  queue(peers_[peer], message);
}

void ControlChannel::send(std::span<const int> peers, std::string_view message) {
  for (const int peer : peers) send(peer, message);
}

void ControlChannel::send_to_all(std::string_view message) {
  for (int peer = 0; peer < size(); ++peer) send(peer, message);
}

void ControlChannel::send_to_all_from_reserve(std::string_view message) noexcept {
  const std::lock_guard lock(mutex_);
  for (Peer& peer : peers_) queue(peer, message);
}

bool ControlChannel::is_lost(int peer) {
  const std::lock_guard lock(mutex_);
  return peers_[peer].is_lost;
}

bool ControlChannel::has_undelivered(int peer) {
  const std::lock_guard lock(mutex_);
  return !peers_[peer].unsent.empty() || peers_[peer].link.unacknowledged() > 0;
}

Seconds ControlChannel::time_awake() {
  const std::lock_guard lock(mutex_);
  return awake_.elapsed();
}

void ControlChannel::queue(Peer& peer, std::string_view message) {
  if (peer.is_lost) return;
  const FrameLength length = message.size();
  peer.unsent.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
  flush(peer);
  if (!peer.unsent.empty()) eventfd_write(wake_up_.get(), 1);
}

void ControlChannel::flush(Peer& peer) {
  if (peer.unsent.empty()) return;
  // A broken link takes everything. Reading finds the break, after whatever the peer said last.
  const std::optional<std::size_t> sent = peer.link.send(std::as_bytes(std::span(peer.unsent)));
  peer.unsent.erase(0, sent.value_or(peer.unsent.size()));
}

void ControlChannel::run() {
  Stopwatch clock(2 * beat_interval_);
  Seconds now(0);
  Seconds last_beat(0);
  while (true) {
    try {
      await_traffic(std::clamp(last_beat + beat_interval_ - now, Seconds(0), kLongestWait));
      const Seconds before = std::exchange(now, clock.elapsed());
      const bool beats = now - last_beat >= beat_interval_;
      if (beats) last_beat = now;
      check_pulses(now - before, beats);
    } catch (const std::bad_alloc&) {
      listener_.on_out_of_memory();
    }
    const std::lock_guard lock(mutex_);
    awake_.elapsed();
    if (is_stopping_) return;
  }
}

void ControlChannel::await_traffic(Seconds limit) {
  {
    const std::lock_guard lock(mutex_);
    std::ranges::transform(peers_, watched_.begin(), [](const Peer& peer) {
      const short events = peer.unsent.empty() ? POLLIN : POLLIN | POLLOUT;
      return peer.is_lost ? pollfd{-1, 0, 0} : peer.link.watch(events);
    });
  }
  watched_.back() = {wake_up_.get(), POLLIN, 0};
  poll(watched_.data(), watched_.size(), static_cast<int>(limit.count() * 1000) + 1);
  eventfd_t ignored = 0;
  if (watched_.back().revents != 0) eventfd_read(wake_up_.get(), &ignored);

  for (int rank = 0; rank < size(); ++rank) {
    if ((watched_[rank].revents & POLLOUT) != 0) {
      const std::lock_guard lock(mutex_);
      flush(peers_[rank]);
    }
    if ((watched_[rank].revents & ~POLLOUT) != 0) read(rank);
  }
}

void ControlChannel::check_pulses(Seconds passed, bool beats) {
  for (int rank = 0; rank < size(); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.is_lost) continue;
    peer.silence += passed;
    if (beats) send(rank, {});
    if (peer.silence <= heartbeat_timeout_ + beat_interval_) continue;
    lose(rank, fmt::format("has been silent for {:g} s: it is frozen, or its network link is "
                           "down. To allow longer pauses, raise TUTTI_HEARTBEAT_TIMEOUT.",
                           heartbeat_timeout_.count()));
  }
}

void ControlChannel::read(int peer) {
  Peer& sender = peers_[peer];
  std::array<char, kTlsRecordBytes> bytes;
  const std::optional<std::size_t> size =
      sender.link.receive(std::as_writable_bytes(std::span(bytes)));
  if (size == 0U) return;
  if (!size) {
    if (const std::optional<std::string> tampering = sender.link.tampering())
      return lose(peer, fmt::format("is cut off: its connection to rank {} {}", rank_, *tampering));
    return lose(peer,
                "died: its connection closed without a goodbye. Its own output, or the "
                "system's log, may say why.");
  }
  sender.silence = Seconds(0);
  sender.received.append({bytes.data(), *size});
  try {
    while (const std::optional<std::string> message = sender.received.next()) {
      if (!message->empty()) listener_.on_message(peer, *message);
    }
  } catch (const Error& error) {
    lose(peer, "cannot be understood: " + cause_of(error));
  }
}

void ControlChannel::lose(int peer, std::string_view cause) {
  listener_.on_loss(peer, cause);  // First, so that a frozen peer finds the verdict when it wakes.
  const std::lock_guard lock(mutex_);
  peers_[peer].is_lost = true;
  peers_[peer].unsent.clear();
}

}  // namespace tutti::detail
