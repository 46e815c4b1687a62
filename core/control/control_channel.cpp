#include "core/control/control_channel.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cmath>

#include "core/base/fail.h"
#include "core/base/threads.h"

namespace tutti::detail {

namespace {

/// The thread wakes at least this often, so a gap twice as long means that it was suspended.
constexpr Seconds kLongestWait(0.5);
constexpr Seconds kWaitWhileMending(0.05);
/// A frozen rank is named at most two beats later than the timeout says.
constexpr int kBeatsPerTimeout = 16;

}  // namespace

ControlChannel::ControlChannel(Wiring wiring, Seconds heartbeat_timeout)
    : heartbeat_timeout_(heartbeat_timeout),
      beat_interval_(heartbeat_timeout / kBeatsPerTimeout),
      patience_(heartbeat_timeout + 2 * beat_interval_ + Seconds(10)),
      source_(std::move(wiring.source)),
      overlay_(std::move(wiring.ring), std::move(wiring.links), patience_),
      is_lost_(size()),
      awake_(size() > 1 ? 2 * kLongestWait : kForever) {}  // A lone rank has no thread.

void ControlChannel::start(Listener listener) {
  listener_ = std::move(listener);
  if (size() < 2) return;
  handler_ = make_handler();
  watched_.reserve(overlay_.neighbours().size() + 1);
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

// Any thread.

template <class Change>
void ControlChannel::send(Change change) {
  const std::lock_guard lock(mutex_);
  change();
  if (!flush()) eventfd_write(wake_up_.get(), 1);
}

bool ControlChannel::flush() {
  bool is_done = true;
  for (Neighbour& neighbour : overlay_.neighbours()) {
    neighbour.link.flush();
    is_done &= !neighbour.link.has_unsent();
  }
  return is_done;
}

void ControlChannel::announce(std::string_view message) {
  send([&] { overlay_.announce(message); });
}

void ControlChannel::announce_to(int peer, std::string_view message) {
  send([&] { overlay_.announce_to(peer, message); });
}

void ControlChannel::route(int peer, std::string_view message) {
  send([&] { overlay_.route(peer, message); });
}

void ControlChannel::raise_alarm(std::string_view message) {
  send([&] { overlay_.raise_alarm(message); });
}

void ControlChannel::leave() {
  send([&] { overlay_.leave(); });
  if (!is_complete()) eventfd_write(wake_up_.get(), 1);
}

void ControlChannel::note_goodbye(int peer) {
  const std::lock_guard lock(mutex_);
  overlay_.note_goodbye(peer);
}

bool ControlChannel::has_handed_over() {
  const std::lock_guard lock(mutex_);
  return overlay_.has_handed_over();
}

bool ControlChannel::awaits_heir() {
  const std::lock_guard lock(mutex_);
  return overlay_.awaits_heir();
}

bool ControlChannel::has_anyone_left() {
  const std::lock_guard lock(mutex_);
  return overlay_.has_anyone_left();
}

void ControlChannel::call(Line line, int peers_number) {
  const std::lock_guard lock(mutex_);
  calls_to_make_.emplace_back(line, peers_number);
  eventfd_write(wake_up_.get(), 1);
}

bool ControlChannel::is_lost(int peer) {
  const std::lock_guard lock(mutex_);
  return is_lost_[peer];
}

bool ControlChannel::has_undelivered() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(overlay_.neighbours(), [&](const Neighbour& one) {
    return !one.is_lost && !overlay_.is_gone(one.rank) && one.link.has_undelivered();
  });
}

Seconds ControlChannel::time_awake() {
  const std::lock_guard lock(mutex_);
  return awake_.elapsed();
}

// The thread.

LinkSource::Handler ControlChannel::make_handler() {
  const LinkSource::Handler& data = listener_.data_lines;
  return {[&data](Line line) { return line.number == Line::kControl || data.admits(line); },
          [this, &data](Line line, Link link) {
            if (line.number != Line::kControl) return data.on_link(line, std::move(link));
            send([&] { overlay_.add(line.peer, std::move(link)); });
          },
          [this, &data](const LinkSource::Setback& setback) {
            if (setback.line.number != Line::kControl) return data.should_retry(setback);
            const std::lock_guard lock(mutex_);
            return overlay_.note_setback(setback.line.peer, setback.has_connected);
          },
          data.on_cannot_accept,
          [this](Line line) {
            const std::lock_guard lock(mutex_);
            if (line.number == Line::kControl) overlay_.note_unanswered(line.peer);
          }};
}

void ControlChannel::run() {
  Stopwatch clock(2 * std::min(beat_interval_, kLongestWait));
  Seconds now(0);
  Seconds last_beat(0);
  while (true) {
    try {
      await_traffic(std::clamp(last_beat + beat_interval_ - now, Seconds(0), kLongestWait));
      const Seconds before = std::exchange(now, clock.elapsed());
      const bool beats = now - last_beat >= beat_interval_;
      if (beats) last_beat = now;
      check_pulses(now - before, beats);
    } catch (...) {
      listener_.on_exception();
    }
    const std::lock_guard lock(mutex_);
    flush();  // Once for all that this round has relayed.
    awake_.elapsed();
    if (is_stopping_) return;
  }
}

void ControlChannel::await_traffic(Seconds limit) {
  std::list<Neighbour>& neighbours = overlay_.neighbours();
  watched_.assign(1, {wake_up_.get(), POLLIN, 0});
  {
    const std::lock_guard lock(mutex_);
    for (const Neighbour& one : neighbours)
      watched_.push_back(one.is_lost ? pollfd{-1, 0, 0} : one.link.watch());
    for (const auto& [line, number] : std::exchange(calls_to_make_, {}))
      source_->call(line, number);
    while (const std::optional<int> peer = overlay_.next_to_call())
      source_->call({*peer, Line::kControl}, Line::kControl);
    if (overlay_.is_mending()) limit = std::min(limit, kWaitWhileMending);
  }
  if (source_) limit = std::min(limit, source_->watch(watched_));
  poll(watched_.data(), watched_.size(), static_cast<int>(std::ceil(limit.count() * 1000)));

  eventfd_t ignored = 0;
  if (watched_.front().revents != 0) eventfd_read(wake_up_.get(), &ignored);
  std::size_t index = 1;
  for (auto next = neighbours.begin(); next != neighbours.end(); ++index) {
    const auto neighbour = next++;
    if ((watched_[index].revents & ~POLLOUT) == 0 || read(*neighbour)) continue;
    const std::lock_guard lock(mutex_);
    neighbours.erase(neighbour);
  }
  if (source_) source_->advance(std::span(watched_).subspan(index), handler_);
}

bool ControlChannel::read(Neighbour& sender) {
  const std::optional<std::size_t> size = sender.link.receive();
  if (!size) {
    if (const std::optional<std::string> tampering = sender.link.tampering()) {
      lose(sender, fmt::format("is cut off: its connection to rank {} {}", rank(), *tampering));
    } else if (sender.has_spoken) {
      lose(sender,
           "died: its connection closed without a goodbye. Its own output, or the system's log, "
           "may say why.");
    }
    return false;
  }
  if (*size > 0) sender.silence = Seconds(0);
  try {
    while (const std::optional<std::string_view> frame = sender.link.next_frame()) {
      std::unique_lock lock(mutex_);
      const std::optional<Overlay::Message> message = overlay_.receive(sender, *frame);
      lock.unlock();
      if (message) listener_.on_message(message->origin, message->bytes);
    }
  } catch (const Error& error) {
    lose(sender, "cannot be understood: " + cause_of(error));
  }
  return true;
}

void ControlChannel::check_pulses(Seconds passed, bool beats) {
  const auto silence = [&] {
    return fmt::format(
        "has been silent for {:g} s: it is frozen, or its network link is down. To allow longer "
        "pauses, raise TUTTI_HEARTBEAT_TIMEOUT.",
        heartbeat_timeout_.count());
  };
  for (Neighbour& neighbour : overlay_.neighbours()) {
    if (neighbour.is_lost) continue;
    neighbour.silence += passed;
    if (neighbour.silence <= heartbeat_timeout_ + beat_interval_) continue;
    has_met_silence_ = true;
    lose(neighbour, silence());
  }
  std::unique_lock lock(mutex_);
  for (Neighbour& neighbour : overlay_.neighbours()) {
    if (beats && !neighbour.is_lost) neighbour.link.post({});
  }
  const std::optional<int> unreachable = overlay_.tick(passed);
  lock.unlock();
  if (!unreachable) return;
  has_met_silence_ = true;
  listener_.on_loss(*unreachable,
                    fmt::format("has not answered rank {}'s calls for {:.3g} s: it has died or is "
                                "frozen, or the network between them is down.",
                                rank(), patience_.count()));
}

/// The link stays open, and is told first, so that a frozen peer finds the verdict when it wakes.
void ControlChannel::lose(Neighbour& neighbour, std::string_view cause) {
  std::unique_lock lock(mutex_);
  const bool was_expected = overlay_.is_gone(neighbour.rank);
  lock.unlock();
  if (!was_expected) listener_.on_loss(neighbour.rank, cause);
  lock.lock();
  neighbour.is_lost = true;
  is_lost_[neighbour.rank] = true;
}

}  // namespace tutti::detail
