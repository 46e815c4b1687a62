#include "tools/run/crew.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "core/base/fail.h"

namespace tutti::run {
namespace {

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

std::string Crew::enrol(int rank) {
  detail::Descriptor file(::memfd_create("tutti-standing", MFD_CLOEXEC));
  if (!file) detail::fail_errno("make a file in memory");
  std::string path = fmt::format("/proc/{}/fd/{}", ::getpid(), file.get());
  hands_[rank] = {std::move(file)};
  return path;
}

Crew::Exit Crew::judge(int rank, int status) {
  const Hand hand = std::move(hands_.extract(rank).mapped());
  const Standing standing = Standing::read(hand.file.get());
  if (hand.is_unneeded) return Exit::Harmless;
  if (standing.is_out || was_ended_from_outside(status)) return Exit::Loss;
  if (status != 0) return Exit::Fault;
  if (!last_generation_) last_generation_ = standing;
  return Exit::Harmless;
}

std::vector<int> Crew::find_strays() {
  std::map<int, Standing> standings;
  for (const auto& [rank, hand] : hands_) standings[rank] = Standing::read(hand.file.get());
  std::vector<int> strays;
  for (auto& [rank, hand] : hands_) {
    const Standing& own = standings[rank];
    const auto has_gone_on = [&](const auto& other) {
      return other.second.job == own.job && other.second.generation > own.generation &&
             !has_place_in(other.second, own);
    };
    if (!hand.behind && std::ranges::any_of(standings, has_gone_on)) hand.behind.emplace();
    hand.is_unneeded = last_generation_ && last_generation_->generation >= 0 &&
                       !has_place_in(*last_generation_, own) && !own.is_out;
    if (hand.is_unneeded || (hand.behind && hand.behind->elapsed() >= options_.grace))
      strays.push_back(rank);
  }
  return strays;
}

bool Crew::is_stranded() const {
  const auto has_joined = [](const auto& entry) {
    return Standing::read(entry.second.file.get()).generation >= 0;
  };
  return options_.nodes == 1 && !has_finished() && std::ssize(hands_) < options_.min_ranks &&
         std::ranges::none_of(hands_, has_joined);
}

}  // namespace tutti::run
