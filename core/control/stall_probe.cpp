#include "core/control/stall_probe.h"

#include <algorithm>

#include "core/base/stopwatch.h"

namespace tutti::detail {
namespace {

constexpr std::chrono::seconds kTimeToAnswer(2);

}  // namespace

std::vector<std::optional<StallProbe::Answer>> StallProbe::ask(const RankMap& rank_map) {
  {
    const std::lock_guard lock(mutex_);
    for (const int peer : rank_map.members) answers_.erase({rank_map.id, peer});
  }
  channel_.send(rank_map.members, pack(Topic::Question, rank_map.id));
  for (const Clock::time_point end = Clock::now() + kTimeToAnswer; Clock::now() < end;) {
    const std::uint64_t seen = events_.count();
    if (failure_.has_happened() || have_all_answered(rank_map)) break;
    events_.wait(seen, end - Clock::now());
  }

  const std::lock_guard lock(mutex_);
  std::vector<std::optional<Answer>> answers(rank_map.size());
  for (int peer = 0; peer < rank_map.size(); ++peer) {
    if (auto entry = answers_.extract({rank_map.id, rank_map.members[peer]})) {
      answers[peer] = std::move(entry.mapped());
    }
  }
  return answers;
}

bool StallProbe::have_all_answered(const RankMap& rank_map) {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(rank_map.members, [&](int peer) {
    return peer == channel_.rank() || answers_.contains({rank_map.id, peer}) ||
           membership_.has_said_goodbye(peer);
  });
}

void StallProbe::set_stuck(Stuck stuck) {
  const std::lock_guard lock(mutex_);
  stuck_ = std::move(stuck);
}

StallProbe::Answer StallProbe::answer_to(int asker, std::uint64_t group) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<const CallCounters> counters = membership_.counters_of(group);
  if (!counters) return {UINT64_MAX, stuck_.description};
  Answer answer{counters->made[CallCounters::kCollectives], stuck_.description};
  const std::vector<int>& members = counters->rank_map.members;
  const auto member = std::ranges::find(members, asker);
  if (stuck_.group != group || !stuck_.is_blocked || member == members.end()) return answer;
  const int peer = static_cast<int>(member - members.begin());
  if (stuck_.queue == CallCounters::kCollectives) answer.needed_collectives = stuck_.sequence + 1;
  if (stuck_.queue == CallCounters::receives_from(peer)) answer.needed_sends = stuck_.sequence + 1;
  answer.sends_made = counters->made[CallCounters::sends_to(peer)];
  return answer;
}

void StallProbe::on_question(int peer, WireReader& message) {
  const auto group = message.next<std::uint64_t>();
  const Answer answer = answer_to(peer, group);
  channel_.send(peer, pack(Topic::Answer, group, answer.collectives_made, answer.stuck_in,
                           answer.needed_collectives, answer.needed_sends, answer.sends_made));
}

void StallProbe::on_answer(int peer, WireReader& message) {
  const auto group = message.next<std::uint64_t>();
  const std::lock_guard lock(mutex_);
  Answer& answer = answers_[{group, peer}];
  message.unpack(answer.collectives_made, answer.stuck_in, answer.needed_collectives,
                 answer.needed_sends, answer.sends_made);
}

}  // namespace tutti::detail
