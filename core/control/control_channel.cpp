#include "core/control/control_channel.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "core/base/fail.h"
#include "core/base/stopwatch.h"
#include "core/base/threads.h"

namespace tutti::detail {

ControlChannel::ControlChannel(int rank, std::vector<Link> links, Seconds heartbeat_timeout)
    : rank_(rank), peers_(links.size()), heartbeat_timeout_(heartbeat_timeout) {
  for (std::size_t peer = 0; peer < links.size(); ++peer) {
    peers_[peer].is_lost = !links[peer];
    peers_[peer].link = std::move(links[peer]);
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
  if (peers_[peer].is_lost) return;
  peers_[peer].unsent += pack(message);
  flush(peers_[peer]);
  if (!peers_[peer].unsent.empty()) eventfd_write(wake_up_.get(), 1);
}

void ControlChannel::send(std::span<const int> peers, std::string_view message) {
  for (const int peer : peers) send(peer, message);
}

void ControlChannel::send_to_all(std::string_view message) {
  for (int peer = 0; peer < size(); ++peer) send(peer, message);
}

void ControlChannel::flush(Peer& peer) {
  if (peer.unsent.empty()) return;
  // A broken link takes everything. Reading finds the break, after whatever the peer said last.
  const std::optional<std::size_t> sent = peer.link.send(std::as_bytes(std::span(peer.unsent)));
  peer.unsent.erase(0, sent.value_or(peer.unsent.size()));
}

void ControlChannel::run() {
  const Seconds interval = std::min(Seconds(1), heartbeat_timeout_ / 8);
  Stopwatch clock(2 * interval);
  Seconds now(0);
  Seconds last_beat(0);
  std::optional<Seconds> stop_at;
  while (true) {
    await_traffic(std::max(Seconds(0), last_beat + interval - now));
    const Seconds before = std::exchange(now, clock.elapsed());
    const bool beats = now - last_beat >= interval;
    if (beats) last_beat = now;
    for (int rank = 0; rank < std::ssize(peers_); ++rank) {
      Peer& peer = peers_[rank];
      if (peer.is_lost) continue;
      peer.silence += now - before;
      if (beats) send(rank, {});
      if (peer.silence <= heartbeat_timeout_ + interval) continue;
      lose(rank, fmt::format("has been silent for {:g} s: it is frozen, or its network link is "
                             "down. To allow longer pauses, raise TUTTI_HEARTBEAT_TIMEOUT.",
                             heartbeat_timeout_.count()));
    }
    const std::lock_guard lock(mutex_);
    if (!is_stopping_) continue;
    if (!stop_at) stop_at = now + Seconds(1);
    const auto is_flushed = [](const Peer& peer) { return peer.unsent.empty(); };
    if (now >= *stop_at || std::all_of(peers_.begin(), peers_.end(), is_flushed)) return;
  }
}

void ControlChannel::await_traffic(Seconds limit) {
  std::vector<pollfd> watched;
  {
    const std::lock_guard lock(mutex_);
    for (const Peer& peer : peers_) {
      const short events = peer.unsent.empty() ? POLLIN : POLLIN | POLLOUT;
      watched.push_back(peer.is_lost ? pollfd{-1, 0, 0} : peer.link.watch(events));
    }
  }
  watched.push_back({wake_up_.get(), POLLIN, 0});
  poll(watched.data(), watched.size(), static_cast<int>(limit.count() * 1000) + 1);
  eventfd_t ignored = 0;
  if (watched.back().revents != 0) eventfd_read(wake_up_.get(), &ignored);

  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if ((watched[rank].revents & POLLOUT) != 0) {
      const std::lock_guard lock(mutex_);
      flush(peers_[rank]);
    }
    if ((watched[rank].revents & ~POLLOUT) != 0) read(rank);
  }
}

void ControlChannel::read(int peer) {
  Peer& sender = peers_[peer];
  std::array<char, 16384> bytes;
  const std::optional<std::size_t> size =
      sender.link.receive(std::as_writable_bytes(std::span(bytes)));
  if (size == 0U) return;
  if (!size) {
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
  } catch (const std::exception& error) {
    lose(peer, "cannot be understood: " + cause_of(error));
  }
}

void ControlChannel::lose(int peer, const std::string& cause) {
  listener_.on_loss(peer, cause);  // First, so that a frozen peer finds the verdict when it wakes.
  const std::lock_guard lock(mutex_);
  peers_[peer].is_lost = true;
  peers_[peer].unsent.clear();
}

}  // namespace tutti::detail
