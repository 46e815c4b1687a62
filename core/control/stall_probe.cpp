#include "core/control/stall_probe.h"

#include <algorithm>

#include "core/base/stopwatch.h"

namespace tutti::detail {
namespace {

/// Counted from the latest answer.
constexpr Seconds kTimeToAnswer(2);
constexpr Seconds kTimeForRoutedAnswers(0.5);

}  // namespace

std::vector<std::optional<StallProbe::Answer>> StallProbe::ask_all(const RankMap& rank_map) {
  std::vector<int> silent = rank_map.members;
  std::erase(silent, channel_.rank());
  {
    const std::lock_guard lock(mutex_);
    for (const int peer : silent) answers_.erase({rank_map.id, peer});
  }
  for (const int peer : silent) channel_.route(peer, question(rank_map.id));
  if (!channel_.is_complete()) {
    await(rank_map.id, silent, kTimeForRoutedAnswers);
    // A frozen rank also holds up the answers of those behind it, and they are not to blame.
    if (!silent.empty() && !failure_.has_happened())
      channel_.announce(question(rank_map.id, silent));
  }
  await(rank_map.id, silent, kTimeToAnswer);

  std::vector<std::optional<Answer>> answers;
  answers.reserve(rank_map.size());
  for (const int peer : rank_map.members) answers.push_back(take_answer(rank_map.id, peer));
  return answers;
}

std::optional<StallProbe::Answer> StallProbe::ask(std::uint64_t group, int peer, Seconds limit) {
  if (peer == channel_.rank()) return std::nullopt;
  channel_.route(peer, question(group));
  std::vector<int> silent = {peer};
  await(group, silent, limit);
  return take_answer(group, peer);
}

std::string StallProbe::question(std::uint64_t group, const std::vector<int>& addressees) {
  return pack(Topic::Question, group, addressees);
}

void StallProbe::await(std::uint64_t group, std::vector<int>& silent, Seconds limit) {
  for (Stopwatch quiet; !failure_.has_happened();) {
    const std::uint64_t seen = events_.count();
    std::unique_lock lock(mutex_);
    const auto is_done = [&](int peer) {
      return answers_.contains({group, peer}) || membership_.has_said_goodbye(peer);
    };
    if (std::erase_if(silent, is_done) > 0) quiet = Stopwatch();
    lock.unlock();
    if (silent.empty() || quiet.elapsed() >= limit) return;
    events_.wait(seen, std::min(limit - quiet.elapsed(), kTimeForRoutedAnswers));
  }
}

std::optional<StallProbe::Answer> StallProbe::take_answer(std::uint64_t group, int peer) {
  const std::lock_guard lock(mutex_);
  auto entry = answers_.extract({group, peer});
  return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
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
  const auto addressees = message.next<std::vector<int>>();
  if (!addressees.empty() && std::ranges::find(addressees, channel_.rank()) == addressees.end())
    return;
  const Answer answer = answer_to(peer, group);
  const std::string reply = pack(Topic::Answer, group, answer.collectives_made, answer.stuck_in,
                                 answer.needed_collectives, answer.needed_sends, answer.sends_made);
  addressees.empty() ? channel_.route(peer, reply) : channel_.announce_to(peer, reply);
}

void StallProbe::on_answer(int peer, WireReader& message) {
  const auto group = message.next<std::uint64_t>();
  const std::lock_guard lock(mutex_);
  Answer& answer = answers_[{group, peer}];
  message.unpack(answer.collectives_made, answer.stuck_in, answer.needed_collectives,
                 answer.needed_sends, answer.sends_made);
}

}  // namespace tutti::detail
