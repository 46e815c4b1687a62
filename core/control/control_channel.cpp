#include "core/control/control_channel.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/base/fail.h"
#include "core/base/stopwatch.h"
#include "core/base/threads.h"

namespace tutti::detail {

ControlChannel::ControlChannel(std::vector<Descriptor> sockets, Seconds heartbeat_timeout,
                               Listener listener)
    : peers_(sockets.size()),
      heartbeat_timeout_(heartbeat_timeout),
      listener_(std::move(listener)) {
  for (std::size_t rank = 0; rank < sockets.size(); ++rank) {
    peers_[rank].is_lost = !sockets[rank];
    peers_[rank].socket = std::move(sockets[rank]);
  }
  if (peers_.size() < 2) return;
  wake_up_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake_up_) fail_errno("create an event descriptor");
  thread_ = start_thread("tutti-heartbeat", [this] { run(); });
}

ControlChannel::~ControlChannel() {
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

void ControlChannel::flush(Peer& peer) {
  if (peer.unsent.empty()) return;
  const ssize_t sent = ::send(peer.socket.get(), peer.unsent.data(), peer.unsent.size(),
                              MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) {
    peer.unsent.erase(0, sent);
  } else if (errno != EAGAIN && errno != EINTR) {
    peer.unsent.clear();  // Reading finds the break, after whatever the peer said last.
  }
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
      watched.push_back({peer.is_lost ? -1 : peer.socket.get(), events, 0});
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
  Peer& link = peers_[peer];
  std::array<char, 16384> bytes;
  const ssize_t size = recv(link.socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (size <= 0) {
    return lose(peer,
                "died: its connection closed without a goodbye. Its own output, or the "
                "system's log, may say why.");
  }
  link.silence = Seconds(0);
  link.received.append({bytes.data(), static_cast<std::size_t>(size)});
  try {
    while (const std::optional<std::string> message = link.received.next()) {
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
