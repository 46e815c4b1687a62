#include "core/control/monitor.h"

#include <algorithm>
#include <set>

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/base/stopwatch.h"
#include "core/transport/mismatch.h"

namespace tutti::detail {
namespace {

enum class Topic : std::uint8_t { Failure, Departure, Goodbye, SetUp, Question, Answer };

std::atomic<bool> any_job_failed = false;

struct LiveMonitors {
  std::mutex mutex;
  std::set<Monitor*> all;
};

/// Never freed, since a communicator may be a static object.
LiveMonitors& live_monitors() {
  static auto* const instance = new LiveMonitors;
  return *instance;
}

/// After the destructors of static objects, which may still make calls.
[[gnu::destructor]] void leave_at_exit() { Monitor::leave_all_jobs(); }

}  // namespace

Monitor::Monitor(int rank, std::vector<Descriptor> sockets, Seconds heartbeat_timeout)
    : rank_(rank),
      has_said_goodbye_(sockets.size()),
      channel_(
          std::move(sockets), heartbeat_timeout,
          {[this](int peer, std::string_view message) { handle(peer, message); },
           [this](int peer, const std::string& cause) {
             const std::lock_guard lock(mutex_);
             if (has_said_goodbye_[peer]) return;
             record_failure({ErrorKind::RankLost, fmt::format("rank {} {}", peer, cause), {peer}});
           }}) {
  const std::lock_guard lock(live_monitors().mutex);
  live_monitors().all.insert(this);
}

Monitor::~Monitor() {
  say_goodbye();
  const std::lock_guard lock(live_monitors().mutex);
  live_monitors().all.erase(this);
}

void Monitor::leave_all_jobs() {
  const std::lock_guard lock(live_monitors().mutex);
  for (Monitor* monitor : live_monitors().all) {
    if (!monitor->process_.is_inherited()) monitor->say_goodbye();
  }
}

bool Monitor::has_any_job_failed() { return any_job_failed; }

void Monitor::say_goodbye() {
  const std::lock_guard lock(mutex_);
  has_left_ = true;
  for (const auto& [id, counters] : std::exchange(groups_, {})) {
    announce_departure(*counters, "exited");
  }
  for (int peer = 0; peer < std::ssize(has_said_goodbye_); ++peer) {
    channel_.send(peer, pack(Topic::Goodbye));
  }
}

void Monitor::send_to_others(const std::vector<int>& members, const std::string& message) {
  for (const int peer : members) {
    if (peer != rank_) channel_.send(peer, message);
  }
}

void Monitor::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  record_failure(error);
}

/// Each rank passes the first cause on before it leaves, so nobody blames it for leaving.
void Monitor::record_failure(const Error& error) {
  if (failure_) return;
  failure_ = error;
  any_job_failed = true;
  const std::string message = pack(Topic::Failure, error);
  for (int peer = 0; peer < std::ssize(has_said_goodbye_); ++peer) channel_.send(peer, message);
  has_failed_.store(true, std::memory_order_release);
  changed_.notify_all();
}

void Monitor::enter(std::shared_ptr<const CallCounters> counters) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t id = counters->rank_map.id;
  groups_[id] = std::move(counters);
}

void Monitor::leave(std::uint64_t group, const std::string& how) {
  const std::lock_guard lock(mutex_);
  if (const auto entry = groups_.extract(group)) {
    announce_departure(*entry.mapped(), how);
    if (!failure_) warn_of_lost_messages(*entry.mapped());
  }
  const auto is_of_group = [&](const auto& entry) { return entry.first.first == group; };
  std::erase_if(departures_, is_of_group);
  std::erase_if(contributions_, is_of_group);
}

/// Of two ranks, the one that leaves last can tell.
void Monitor::warn_of_lost_messages(const CallCounters& counters) const {
  const auto warn = [](int sender, int receiver, std::uint64_t sent, std::uint64_t received) {
    if (sent > received)
      log(LogLevel::Warning, cause_of(unreceived(sender, receiver, sent - received)));
  };
  for (int peer = 0; peer < counters.rank_map.size(); ++peer) {
    const int other = counters.rank_map.members[peer];
    const auto left = departures_.find({counters.rank_map.id, other});
    if (left == departures_.end()) continue;
    warn(other, rank_, left->second.sends, counters.completed[CallCounters::receives_from(peer)]);
    warn(rank_, other, counters.completed[CallCounters::sends_to(peer)], left->second.receives);
  }
}

void Monitor::announce_departure(const CallCounters& counters, const std::string& how) {
  const auto completed = [&](int queue) { return counters.completed[queue].load(); };
  for (int peer = 0; peer < counters.rank_map.size(); ++peer) {
    channel_.send(
        counters.rank_map.members[peer],
        pack(Topic::Departure, counters.rank_map.id, completed(CallCounters::kCollectives),
             completed(CallCounters::sends_to(peer)), completed(CallCounters::receives_from(peer)),
             how));
  }
}

void Monitor::check_departures(const RankMap& rank_map, const Call& call) {
  if (!has_departures_.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(mutex_);
  std::vector<int> missed;
  std::string how;
  for (auto entry = departures_.lower_bound({rank_map.id, 0});
       entry != departures_.end() && entry->first.first == rank_map.id; ++entry) {
    const int peer = entry->first.second;
    const Departure& left = entry->second;
    if (call.is_message() && peer != rank_map.members[call.root]) continue;
    const std::uint64_t messages = call.purpose == Purpose::Send ? left.receives : left.sends;
    if ((call.is_message() ? messages : left.collectives) > call.sequence) continue;
    missed.push_back(peer);
    how = left.how;
  }
  if (missed.empty()) return;
  record_failure({ErrorKind::RankLost,
                  fmt::format("{} {} while rank {} still waits in\n  {}\nEvery rank must make the "
                              "same calls. Look for an error or an early return there.",
                              name_ranks(missed), how, rank_, describe(call)),
                  missed});
}

std::vector<std::string> Monitor::all_gather(const RankMap& rank_map, const std::string& mine,
                                             Seconds timeout) {
  std::unique_lock lock(mutex_);
  send_to_others(rank_map.members, pack(Topic::SetUp, rank_map.id, mine));
  contributions_[{rank_map.id, rank_}].push_back(mine);
  for (Stopwatch waited;; changed_.wait_for(lock, std::chrono::milliseconds(100))) {
    std::vector<int> missing;
    for (const int peer : rank_map.members) {
      if (!contributions_[{rank_map.id, peer}].empty()) continue;
      missing.push_back(peer);
      if (!has_said_goodbye_[peer] && !departures_.contains({rank_map.id, peer})) continue;
      record_failure({ErrorKind::RankLost,
                      fmt::format("rank {} left during set-up. See its own output.", peer),
                      {peer}});
    }
    if (missing.empty()) break;
    if (waited.elapsed() > timeout) {
      std::sort(missing.begin(), missing.end());
      record_failure({ErrorKind::Timeout,
                      fmt::format("{} did not finish set-up within {:g} s. To wait longer, raise "
                                  "TUTTI_TIMEOUT.",
                                  name_ranks(missing), timeout.count()),
                      missing});
    }
    if (failure_) throw Error(*failure_);
  }
  std::vector<std::string> all;
  for (const int peer : rank_map.members) {
    std::deque<std::string>& box = contributions_[{rank_map.id, peer}];
    all.push_back(std::move(box.front()));
    box.pop_front();
  }
  return all;
}

std::vector<std::optional<Monitor::Answer>> Monitor::ask(const RankMap& rank_map) {
  std::unique_lock lock(mutex_);
  for (const int peer : rank_map.members) answers_.erase({rank_map.id, peer});
  send_to_others(rank_map.members, pack(Topic::Question, rank_map.id));
  changed_.wait_for(lock, std::chrono::seconds(2), [&] {
    return failure_ || std::all_of(rank_map.members.begin(), rank_map.members.end(), [&](int peer) {
             return peer == rank_ || has_said_goodbye_[peer] ||
                    answers_.contains({rank_map.id, peer});
           });
  });
  std::vector<std::optional<Answer>> answers(rank_map.size());
  for (int peer = 0; peer < rank_map.size(); ++peer) {
    if (auto entry = answers_.extract({rank_map.id, rank_map.members[peer]})) {
      answers[peer] = std::move(entry.mapped());
    }
  }
  return answers;
}

void Monitor::set_stuck(Stuck stuck) {
  const std::lock_guard lock(mutex_);
  stuck_ = std::move(stuck);
}

Monitor::Answer Monitor::answer_to(int asker, std::uint64_t group) const {
  const auto entry = groups_.find(group);
  if (entry == groups_.end()) return {UINT64_MAX, stuck_.description};
  Answer answer{entry->second->entered_collectives, stuck_.description};
  const std::vector<int>& members = entry->second->rank_map.members;
  const auto member = std::find(members.begin(), members.end(), asker);
  if (stuck_.group != group || stuck_.made.empty() || member == members.end()) return answer;
  const int peer = static_cast<int>(member - members.begin());
  if (stuck_.queue == CallCounters::kCollectives) answer.needed_collectives = stuck_.sequence + 1;
  if (stuck_.queue == CallCounters::receives_from(peer)) answer.needed_sends = stuck_.sequence + 1;
  answer.sends_made = stuck_.made[CallCounters::sends_to(peer)];
  return answer;
}

void Monitor::handle(int peer, std::string_view message) {
  WireReader reader(message);
  const auto topic = reader.next<Topic>();
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
  if (topic == Topic::Failure) return record_failure(reader.next_error());
  if (topic == Topic::Goodbye) {
    has_said_goodbye_[peer] = true;
    return;
  }
  const Key key{reader.next<std::uint64_t>(), peer};
  if (topic == Topic::SetUp) {
    contributions_[key].push_back(reader.next<std::string>());
  } else if (topic == Topic::Question) {
    const Answer answer = answer_to(peer, key.first);
    channel_.send(peer, pack(Topic::Answer, key.first, answer.entered_collectives, answer.stuck_in,
                             answer.needed_collectives, answer.needed_sends, answer.sends_made));
  } else if (topic == Topic::Answer) {
    Answer& answer = answers_[key];
    reader.unpack(answer.entered_collectives, answer.stuck_in, answer.needed_collectives,
                  answer.needed_sends, answer.sends_made);
  } else if (topic == Topic::Departure && groups_.contains(key.first)) {
    Departure& left = departures_[key];
    reader.unpack(left.collectives, left.sends, left.receives, left.how);
    has_departures_ = true;
  }
}

}  // namespace tutti::detail
