#include "core/control/membership.h"

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/transport/mismatch.h"

namespace tutti::detail {

void Membership::enter(std::shared_ptr<const CallCounters> counters) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t id = counters->rank_map.id;
  groups_[id] = std::move(counters);
}

void Membership::leave(std::uint64_t group, std::string_view how, std::string_view cause) noexcept {
  const std::lock_guard lock(mutex_);
  try {
    if (const auto entry = groups_.extract(group)) {
      announce_departure(*entry.mapped(), fmt::format("{}\n{}", how, cause));
      if (!failure_.has_happened()) warn_of_lost_messages(*entry.mapped());
    }
  } catch (...) {
    failure_.report_current_exception("leaving a group");
  }
  std::erase_if(departures_, [&](const auto& entry) { return entry.first.first == group; });
}

void Membership::leave_job() noexcept {
  const std::lock_guard lock(mutex_);
  if (has_left_job_.exchange(true)) return;
  try {
    for (const auto& [id, counters] : std::exchange(groups_, {})) {
      announce_departure(*counters, "exited");
    }
    channel_.announce(pack(Topic::Goodbye));
    channel_.leave();
  } catch (...) {
    failure_.report_current_exception("leaving the job");
  }
}

std::shared_ptr<const CallCounters> Membership::counters_of(std::uint64_t group) const {
  const std::lock_guard lock(mutex_);
  const auto entry = groups_.find(group);
  return entry == groups_.end() ? nullptr : entry->second;
}

bool Membership::has_said_goodbye(int peer) const {
  const std::lock_guard lock(mutex_);
  return has_said_goodbye_[peer];
}

std::optional<int> Membership::first_departed(std::uint64_t group,
                                              const std::vector<int>& peers) const {
  const std::lock_guard lock(mutex_);
  for (const int peer : peers) {
    if (has_said_goodbye_[peer] || departures_.contains({group, peer})) return peer;
  }
  return std::nullopt;
}

/// Of two ranks, the one that leaves last can tell.
void Membership::warn_of_lost_messages(const CallCounters& counters) const {
  const auto warn = [](int sender, int receiver, std::uint64_t sent, std::uint64_t received) {
    if (sent > received)
      log(LogLevel::Warning, cause_of(unreceived(sender, receiver, sent - received)));
  };
  for (int peer = 0; peer < counters.rank_map.size(); ++peer) {
    const int other = counters.rank_map.members[peer];
    const auto left = departures_.find({counters.rank_map.id, other});
    if (left == departures_.end()) continue;
    warn(other, channel_.rank(), left->second.sends,
         counters.completed[CallCounters::receives_from(peer)]);
    warn(channel_.rank(), other, counters.completed[CallCounters::sends_to(peer)],
         left->second.receives);
  }
}

/// It lists only the peers with which this rank has exchanged messages.
void Membership::announce_departure(const CallCounters& counters, std::string_view how) {
  if (failure_.has_happened() || counters.rank_map.size() == 1) return;  // Nobody needs it.
  const auto completed = [&](int queue) { return counters.completed[queue].load(); };
  std::string message =
      pack(Topic::Departure, counters.rank_map.id, completed(CallCounters::kCollectives), how);
  for (int peer = 0; peer < counters.rank_map.size(); ++peer) {
    const std::uint64_t sends = completed(CallCounters::sends_to(peer));
    const std::uint64_t receives = completed(CallCounters::receives_from(peer));
    if (sends + receives > 0) message += pack(counters.rank_map.members[peer], sends, receives);
  }
  channel_.announce(message);
}

bool Membership::has_sent_all(std::uint64_t group, int peer, std::uint64_t arrived) const {
  const std::lock_guard lock(mutex_);
  const auto left = departures_.find({group, peer});
  return left != departures_.end() && left->second.sends <= arrived;
}

void Membership::check_departures(const RankMap& rank_map, const Call& call) {
  if (!has_departures()) return;
  const std::lock_guard lock(mutex_);
  std::vector<int> missed;
  std::string_view how;
  for (auto entry = departures_.lower_bound({rank_map.id, 0});
       entry != departures_.end() && entry->first.first == rank_map.id; ++entry) {
    const int peer = entry->first.second;
    const Departure& left = entry->second;
    if (call.root != kAnyRank) {
      if (call.is_message() && peer != rank_map.members[call.root]) continue;
      const std::uint64_t messages = call.purpose == Purpose::Send ? left.receives : left.sends;
      if ((call.is_message() ? messages : left.collectives) > call.sequence) continue;
    }
    missed.push_back(peer);
    how = left.how;
  }
  if (missed.empty()) return;
  const std::string_view manner = how.substr(0, how.find('\n'));
  const std::string advice =
      how.size() > manner.size() + 1
          ? fmt::format("The error of rank {}: {}", missed.back(), how.substr(manner.size() + 1))
          : "Every rank must make the same calls. Look for an error or an early return there.";
  failure_.report({departure_,
                   fmt::format("{} {} while rank {} still waits in\n  {}\n{}", name_ranks(missed),
                               manner, channel_.rank(), describe(call), advice),
                   missed});
}

void Membership::on_departure(int peer, WireReader& message) {
  const auto group = message.next<std::uint64_t>();
  const std::lock_guard lock(mutex_);
  if (!groups_.contains(group)) return;
  Departure& left = departures_[{group, peer}];
  message.unpack(left.collectives, left.how);
  while (!message.rest().empty()) {
    int partner = 0;
    Departure counts;
    message.unpack(partner, counts.sends, counts.receives);
    if (partner != channel_.rank()) continue;
    left.sends = counts.sends;
    left.receives = counts.receives;
  }
  has_departures_ = true;
}

void Membership::on_goodbye(int peer) {
  const std::lock_guard lock(mutex_);
  has_said_goodbye_[peer] = true;
  channel_.note_goodbye(peer);
}

/// A rank that has left judges nobody: peers that have heard its goodbye need not return it.
void Membership::on_loss(int peer, std::string_view cause) {
  if (has_left_job() || has_said_goodbye(peer) || failure_.has_happened()) return;
  failure_.report({ErrorKind::RankLost, fmt::format("rank {} {}", peer, cause), {peer}});
}

}  // namespace tutti::detail
