#include "tools/run/crew.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "core/base/fail.h"

namespace tutti::run {
namespace {

using detail::Relief;
using detail::Standing;

bool has_place_in(const Standing& generation, const Standing& rank) {
  return std::ranges::find(generation.members, rank.id) != generation.members.end();
}

/// A crash is the program's fault, and would only repeat itself. A shell passes a signal on as 128
/// plus its number.
bool was_ended_from_outside(int status) {
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
  return signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
}

}  // namespace

std::map<std::string, std::string> Crew::enrol(int rank) {
  detail::Descriptor file(::memfd_create("tutti-standing", MFD_CLOEXEC));
  if (!file) detail::fail_errno("make a file in memory");
  std::map<std::string, std::string> variables = {
      {Standing::kVariable, fmt::format("/proc/{}/fd/{}", ::getpid(), file.get())}};
  // A second job would begin with no state, and overwrite the first one's files.
  if (has_begun_) variables.emplace("TUTTI_JOIN_ONLY", "1");
  hands_[rank] = {std::move(file)};
  return variables;
}

void Crew::read_standings() {
  for (auto& [rank, hand] : hands_) {
    Standing standing = Standing::read(hand.file.get());
    if (standing.id != 0) hand.standing = std::move(standing);
    has_begun_ |= hand.standing.has_had_place();
  }
}

Crew::Exit Crew::judge(int rank, int status) {
  read_standings();
  const Hand hand = std::move(hands_.extract(rank).mapped());
  const Standing& standing = hand.standing;
  if (hand.is_unneeded) return Exit::Harmless;
  switch (standing.leaving) {
    case Standing::Leaving::HasNoPlace:
      if (!standing.has_had_place()) return has_begun_ ? Exit::InVain : Exit::FalseStart;
      failed_generation_ = standing;
      return Exit::Loss;
    case Standing::Leaving::ByRequest:
      return Exit::Loss;
    case Standing::Leaving::No:
      if (was_ended_from_outside(status)) return Exit::Loss;
      break;
    case Standing::Leaving::WithAllOthers:
      break;
  }
  if (status != 0) return Exit::Fault;
  if (!last_generation_) last_generation_ = standing;
  return Exit::Harmless;
}

bool Crew::is_behind(const Standing& rank) const {
  const auto has_gone_on = [&](const auto& entry) {
    const Standing& other = entry.second.standing;
    return other.job == rank.job && other.generation > rank.generation &&
           !has_place_in(other, rank);
  };
  const bool is_in_failed_generation =
      failed_generation_.job == rank.job && failed_generation_.generation >= rank.generation;
  return rank.has_had_place() &&
         (is_in_failed_generation || std::ranges::any_of(hands_, has_gone_on));
}

Relief Crew::outlook(bool has_restarts_left) const {
  const bool is_complete = options_.nodes == 1 && !has_restarts_left;
  if (is_complete && (std::ssize(hands_) < options_.min_ranks || count_unplaced() == 0))
    return Relief::NoneWillCome;
  const auto is_on_its_way = [&](const auto& entry) {
    return entry.second.standing.id == 0 || (entry.second.behind && has_restarts_left);
  };
  return std::ranges::any_of(hands_, is_on_its_way) ? Relief::IsComing : Relief::Unknown;
}

void Crew::announce(Relief relief) const {
  for (const auto& [rank, hand] : hands_) Standing::write_relief(hand.file.get(), relief);
}

int Crew::count_unplaced() const {
  return static_cast<int>(std::ranges::count_if(
      hands_, [](const auto& entry) { return !entry.second.standing.has_had_place(); }));
}

bool Crew::is_newcomer(int rank) const {
  const auto hand = hands_.find(rank);
  return has_begun_ && hand != hands_.end() &&
         !Standing::read(hand->second.file.get()).has_had_place();
}

std::vector<int> Crew::review(bool has_restarts_left) {
  read_standings();
  announce(outlook(has_restarts_left));
  std::vector<int> strays;
  for (auto& [rank, hand] : hands_) {
    if (is_behind(hand.standing) != hand.behind.has_value())
      hand.behind = hand.behind ? std::nullopt : std::optional(detail::Stopwatch());
    hand.is_unneeded = last_generation_ && last_generation_->has_had_place() &&
                       !has_place_in(*last_generation_, hand.standing) &&
                       hand.standing.leaving == Standing::Leaving::No;
    if (hand.is_unneeded || (hand.behind && hand.behind->elapsed() >= options_.grace))
      strays.push_back(rank);
  }
  return strays;
}

bool Crew::is_orphaned() const {
  return options_.nodes == 1 && has_begun_ && !has_finished() &&
         count_unplaced() == std::ssize(hands_);
}

bool Crew::is_too_small() const {
  return options_.nodes == 1 && !has_begun_ && !has_finished() &&
         std::ssize(hands_) < options_.min_ranks;
}

}  // namespace tutti::run
