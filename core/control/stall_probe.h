#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/control/membership.h"

namespace tutti::detail {

/// Lets a rank whose call stands still ask the others where they are.
///
/// Any thread may call it. The channel's thread answers, so even a busy rank does.
class StallProbe {
 public:
  struct Answer {
    std::uint64_t collectives_made = 0;
    /// The call in which that rank has been stuck for a while, if any.
    std::string stuck_in;
    /// If that call blocks it in this group: how many collectives, or sends to it, the asker must
    /// have made before it can go on. And how many sends to the asker it has made.
    std::uint64_t needed_collectives = 0;
    std::uint64_t needed_sends = 0;
    std::uint64_t sends_made = 0;
  };

  /// A call in which this rank has waited for a while.
  struct Stuck {
    std::string description;
    std::uint64_t group = 0;
    int queue = 0;
    std::uint64_t sequence = 0;
    /// False if the caller only polls, and so may yet make other calls.
    bool is_blocked = false;
  };

  StallProbe(ControlChannel& channel, EventCount& events, const JobFailure& failure,
             const Membership& membership)
      : channel_(channel), events_(events), failure_(failure), membership_(membership) {}

  /// Asks each member, and gives it a moment to answer. This rank's entry is empty.
  std::vector<std::optional<Answer>> ask_all(const RankMap& rank_map);
  /// Asks one rank of the job, and waits for up to `limit`. The question may get lost, and the
  /// answer may be one that came too late for an earlier question.
  std::optional<Answer> ask(std::uint64_t group, int peer, Seconds limit);
  void set_stuck(Stuck stuck);

  void on_question(int peer, WireReader& message);
  void on_answer(int peer, WireReader& message);

 private:
  /// A question that is announced names its `addressees`, and they answer in the same way.
  static std::string question(std::uint64_t group, const std::vector<int>& addressees = {});
  /// Removes ranks from `silent` as they answer or leave, until none has for `limit`.
  void await(std::uint64_t group, std::vector<int>& silent, Seconds limit);
  std::optional<Answer> take_answer(std::uint64_t group, int peer);
  Answer answer_to(int asker, std::uint64_t group);

  ControlChannel& channel_;
  EventCount& events_;
  const JobFailure& failure_;
  const Membership& membership_;

  std::mutex mutex_;
  std::map<GroupMember, Answer> answers_;
  Stuck stuck_;
};

}  // namespace tutti::detail
