#include "core/control/linger.h"

#include <algorithm>
#include <thread>

#include "core/base/log.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {
namespace {

/// No event tells of an acknowledgement, so it is polled for.
constexpr std::chrono::microseconds kLingerPoll(500);
constexpr Seconds kLongestLingerPoll(0.05);
/// Long enough for one that TCP has delayed.
constexpr Seconds kTimeToAcknowledge(0.1);
constexpr Seconds kTimeToHandOverFailure(0.3);

}  // namespace

std::shared_ptr<const Link> Linger::share(int peer, Link link) {
  const std::lock_guard lock(mutex_);
  return links_.emplace_back(DataLink{peer, std::make_shared<Link>(std::move(link))}).link;
}

void Linger::close_unused() {
  for (Stopwatch waited; !try_close_unused() && waited.elapsed() < kTimeToAcknowledge;) {
    std::this_thread::sleep_for(kLingerPoll);
  }
}

void Linger::wait() {
  if (has_waited_.exchange(true)) return;
  std::size_t due = all_bytes_due();
  Stopwatch stopwatch;
  bool has_warned = false;
  for (Stopwatch stalled; stalled.elapsed() < kLimit;) {
    const Seconds waited = stopwatch.elapsed();
    if (due == 0 && !are_messages_due(waited)) break;
    std::this_thread::sleep_for(std::clamp<Seconds>(waited / 4, kLingerPoll, kLongestLingerPoll));
    const std::size_t before = std::exchange(due, all_bytes_due());
    const bool awaits_heir = may_heir_be_paused(waited);
    if (due < before || awaits_heir) stalled = Stopwatch();
    if (awaits_heir && waited > kLimit && !std::exchange(has_warned, true)) {
      log(LogLevel::Warning,
          "this rank waits to leave, for about a heartbeat timeout, because the ranks that stay "
          "are paused or frozen and have not heard its goodbye.");
    }
  }
  if (due == 0) return;
  log(LogLevel::Warning,
      "this rank leaves although some data that it has sent has not arrived. That data is lost if "
      "the network goes away with this process. To wait for it, call close() before leaving.");
}

bool Linger::is_listening(int peer) const {
  return !channel_.is_lost(peer) && !membership_.has_said_goodbye(peer);
}

/// Once the job has failed, only the news of that matters.
std::size_t Linger::bytes_due(const DataLink& data) const {
  return !failure_.has_happened() && is_listening(data.peer) ? data.link->unacknowledged() : 0;
}

bool Linger::try_close_unused() {
  const std::lock_guard lock(mutex_);
  std::erase_if(links_, [&](const DataLink& data) {
    if (!data.is_unused()) return false;
    data.link->acknowledge();  // The peer may be waiting just like this.
    return bytes_due(data) == 0;
  });
  return std::ranges::none_of(links_, &DataLink::is_unused);
}

std::size_t Linger::all_bytes_due() {
  const std::lock_guard lock(mutex_);
  std::size_t bytes = 0;
  for (const DataLink& data : links_) bytes += bytes_due(data);
  return bytes;
}

/// A paused rank that never heard this one's goodbye would later take it for dead.
bool Linger::may_heir_be_paused(Seconds waited) const {
  return !failure_.has_happened() && waited < channel_.patience() && channel_.awaits_heir();
}

/// After a failure all ranks leave, and a search for one that stays would only hold the error up.
bool Linger::are_messages_due(Seconds waited) const {
  const bool is_worth_handing_over = !failure_.has_happened() || waited < kTimeToHandOverFailure;
  return channel_.has_undelivered() || (is_worth_handing_over && !channel_.has_handed_over());
}

}  // namespace tutti::detail
