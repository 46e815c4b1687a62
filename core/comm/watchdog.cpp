#include "core/comm/watchdog.h"

#include <algorithm>
#include <cmath>

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/transport/device_path.h"

namespace tutti::detail {
namespace {

constexpr Seconds kCheckEvery(0.2);
constexpr Seconds kWarnAfter(60);
/// If all ranks of a large group asked all, the answers would come too late. So at a timeout, one
/// that has company gives the first that waits this long to ask and to fail the job.
constexpr Seconds kTimeForFirstToWait(5);
constexpr int kLargestGroupThatAllAsk = 16;

struct Holdup {
  std::vector<int> ranks;
  std::string details;  ///< Indented lines.
  /// One warning is enough: that of the first rank that waits in the call.
  bool is_first_to_wait = true;
  bool have_all_arrived = false;
};

Holdup find_holdup(StallProbe& probe, const RankMap& rank_map, const Call& call) {
  const std::vector<std::optional<StallProbe::Answer>> answers = probe.ask_all(rank_map);
  Holdup holdup{
      {}, fmt::format("  rank {} waits in {}\n", rank_map.members[rank_map.rank], describe(call))};
  const auto blame = [&](auto is_to_blame) {
    for (int peer = 0; peer < rank_map.size(); ++peer) {
      if (!is_to_blame(peer)) continue;
      holdup.ranks.push_back(rank_map.members[peer]);
      if (!answers[peer] || answers[peer]->stuck_in.empty()) continue;
      holdup.details +=
          fmt::format("  rank {} waits in {}\n", rank_map.members[peer], answers[peer]->stuck_in);
    }
    std::sort(holdup.ranks.begin(), holdup.ranks.end());
    return !holdup.ranks.empty();
  };
  const auto has_not_arrived = [&](int peer) {
    if (call.is_message()) return call.root == kAnyRank ? peer != rank_map.rank : peer == call.root;
    return peer != rank_map.rank &&
           (!answers[peer] || answers[peer]->collectives_made <= call.sequence);
  };
  // It has made the call asynchronously, and now does something else.
  const auto is_not_waiting = [&](int peer) {
    return answers[peer] && answers[peer]->stuck_in.empty();
  };
  for (int peer = 0; peer < rank_map.rank && !call.is_message(); ++peer) {
    if (!has_not_arrived(peer) && !is_not_waiting(peer)) holdup.is_first_to_wait = false;
  }
  holdup.have_all_arrived = !blame(has_not_arrived);
  if (holdup.have_all_arrived && !blame(is_not_waiting)) {
    blame([&](int peer) { return peer != rank_map.rank; });
  }
  return holdup;
}

const char* advice_on(const Call& call, const Holdup& holdup) {
  if (!call.is_on_cpu() && holdup.have_all_arrived) return kAdviceOnLaunchOrder;
  if (!call.is_on_cpu() && call.purpose == Purpose::Send) {
    return "A large send waits for its receive. If that comes later, make the send async. If not, "
           "look at what holds it up, or raise TUTTI_TIMEOUT.";
  }
  return "Look at what holds it up, or raise TUTTI_TIMEOUT.";
}

bool does_previous_rank_wait(StallProbe& probe, const RankMap& rank_map, const Call& call) {
  if (call.is_message() || rank_map.rank == 0 || rank_map.size() <= kLargestGroupThatAllAsk)
    return false;
  const std::optional<StallProbe::Answer> answer =
      probe.ask(rank_map.id, rank_map.members[rank_map.rank - 1], Seconds(2));
  return answer && answer->collectives_made > call.sequence && !answer->stuck_in.empty();
}

/// A receive takes no part in the collectives' exchange, so it asks its sender whether that waits
/// for this rank in turn. One thread uses a group at a time, so neither could ever go on.
void check_sender(ControlPlane& control, const CallCounters& counters, const Call& receive) {
  const RankMap& rank_map = counters.rank_map;
  const std::vector<int> pair = {rank_map.members[rank_map.rank], rank_map.members[receive.root]};
  const std::optional<StallProbe::Answer> sender =
      control.stall_probe().ask(rank_map.id, pair[1], kCheckEvery);
  if (!sender || sender->sends_made > receive.sequence) return;
  const bool also_receives =
      sender->needed_sends > counters.made[CallCounters::sends_to(receive.root)];
  if (!also_receives && sender->needed_collectives <= counters.made[CallCounters::kCollectives])
    return;
  control.failure().report(
      {ErrorKind::Mismatch,
       fmt::format("ranks wait for each other\n{}Make the send first, or the receive async.",
                   list_by_rank({describe(receive), sender->stuck_in}, pair)),
       also_receives ? pair : std::vector{pair[0]}});
}

void watch_stall(Job& job, const CallCounters& counters, const Call& call,
                 std::optional<Stall>& so_far, std::uint64_t moves, bool is_blocked) {
  ControlPlane& control = job.control();
  const RankMap& rank_map = counters.rank_map;
  if (control.failure().has_happened()) return;
  const Seconds now = control.time_awake();
  // A wait starts afresh: since an earlier poll, this rank may have been as busy as its peers.
  if (!so_far || so_far->moves != moves || so_far->is_blocked != is_blocked) {
    end_stall(job, so_far);
    so_far = Stall{.moves = moves, .is_blocked = is_blocked, .since = now};
  }
  Stall& stall = *so_far;
  const Seconds waited = now - stall.since;
  const Seconds timeout = call.options.timeout.value_or(job.settings().timeout);
  if (waited > stall.checked_at + kCheckEvery) {
    stall.checked_at = waited;
    control.stall_probe().set_stuck(
        {describe(call), rank_map.id, CallCounters::queue_of(call), call.sequence, is_blocked});
    if (call.purpose == Purpose::Receive && call.root != kAnyRank && is_blocked)
      check_sender(control, counters, call);
  }

  if (waited > timeout + (stall.has_company ? kTimeForFirstToWait : Seconds(0))) {
    const Holdup holdup = find_holdup(control.stall_probe(), rank_map, call);
    control.failure().report(
        {ErrorKind::Timeout,
         fmt::format("{} did not arrive within {:g} s\n{}{}", name_ranks(holdup.ranks),
                     timeout.count(), holdup.details, advice_on(call, holdup)),
         holdup.ranks});
  } else if (waited > std::min(kWarnAfter, timeout / 2) && std::isfinite(timeout.count()) &&
             !std::exchange(stall.has_warned, true)) {
    stall.has_company = does_previous_rank_wait(control.stall_probe(), rank_map, call);
    if (stall.has_company) return;
    const Holdup holdup = find_holdup(control.stall_probe(), rank_map, call);
    if (!holdup.is_first_to_wait) return;
    log(LogLevel::Warning,
        fmt::format("still waiting for {} after {:.3g} s\n{}The call fails at {:g} s.",
                    name_ranks(holdup.ranks), waited.count(), holdup.details, timeout.count()));
  }
}

}  // namespace

void enforce_deadline(Job& job, const CallCounters& counters, const Call& call,
                      std::optional<Stall>& stall, std::uint64_t moves, bool is_blocked) noexcept {
  try {
    watch_stall(job, counters, call, stall, moves, is_blocked);
  } catch (...) {  // The call is still queued, so its caller must not be thrown out of its wait.
    job.report_current_exception(call);
  }
}

void end_stall(Job& job, std::optional<Stall>& stall) {
  if (stall && stall->checked_at > Seconds(0)) job.control().stall_probe().set_stuck({});
  stall.reset();
}

}  // namespace tutti::detail
