// How the processes of an elastic job agree on its next generation. tests/model/membership.pml is a
// model of this protocol.
//
// Invariant: the established rosters form one chain. Each was drawn up with a quorum of the one
// before, so two sides of a split network never both go on.
//
// 1. A process that wants a place *applies* to a leader: the first member of the latest roster that
//    is neither dead nor silent. Before there is a roster, it is whoever holds the master's door.
// 2. The leader waits until each member of that roster has applied, is dead or is silent. It does
//    the same for each offer that an applicant has accepted since, for any of those may have been
//    established by others.
// 3. It needs a *quorum* of every one of these rosters. Then it offers the next, which names each
//    applicant's attempt.
// 4. An applicant accepts one offer for each attempt, and notes it first. The members connect, and
//    that establishes the roster. If one is lost before, all begin a new attempt.
//
// A quorum is a majority, or else all who are not dead. Two majorities share a process, which tells
// the later leader of the earlier offer. The dead tell nothing: before they died, they may have
// gone on with others. But they could only have left this side behind for its silence, and the
// silent know it, since they were suspended or heard nothing themselves. So deaths count only on a
// side without such doubts.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include <tutti/error.h>

#include "backends/elastic/contacts.h"
#include "backends/elastic/master_address.h"

namespace tutti::detail {

/// One process's part in that protocol. It never blocks, and has no lock.
class Agreement {
 public:
  struct Options {
    int full_size = 0;
    int min_ranks = 0;
    bool is_one_host = false;
    /// It must not found a job, but only join one that runs.
    bool only_joins = false;
    Seconds heartbeat_timeout{};
    Seconds timeout{};
    /// As in `Roster`.
    std::string terms;
    /// "host:port", for messages.
    std::string master;
    /// Where this process finds its own host's door.
    std::string own_host;
  };

  Agreement(Options options, Member self, Contacts& contacts, MasterAddress& master);

  /// Begins a new attempt.
  void apply(bool has_doubts);
  /// This process has been suspended lately.
  void doubt() { own_.has_doubts |= is_applying_; }
  /// The members of the accepted offer have connected.
  void establish();
  /// Acts on what the contacts have heard. Throws if this process can get no place.
  void advance();

  MemberId leader() const { return own_.leader; }
  const Roster& roster() const { return own_.roster; }
  /// The offer of this attempt, once there is one.
  const std::optional<Roster>& accepted() const { return accepted_; }
  /// Whether that offer has lost a member.
  bool has_fallen_through() const { return has_fallen_through_; }
  /// On rank 0 of a job that is short of ranks.
  bool has_newcomers() const { return has_newcomers_; }
  /// What this attempt waits for, and what to do about it.
  std::string describe_wait() const;

 private:
  void learn_rosters();
  void look_for_newcomers();
  void knock_at_all_doors();
  void choose_leader();
  MemberId first_present();
  void follow(const Report& leader);
  void lead();
  std::vector<const Report*> applicants() const;
  std::vector<Member> draw_up(const std::vector<const Report*>& applicants,
                              const std::vector<Roster>& precedents) const;
  /// False if a quorum may yet come about. Throws if none can.
  bool has_quorum(const Roster& precedent, const std::vector<Member>& side, bool has_doubts);
  bool is_worth_waiting(std::size_t size);
  void accept(Roster offer);
  void watch_offer(const std::vector<MemberId>& losses);
  void publish();

  const Options options_;
  Contacts& contacts_;
  MasterAddress& master_;
  Report own_;
  std::string published_;
  /// The hosts of all members that this process has heard of, since replacements start there.
  std::set<std::vector<std::string>> hosts_;
  bool has_had_place_ = false;
  bool has_newcomers_ = false;
  bool has_stale_calls_ = false;

  // Of this attempt.
  bool is_applying_ = false;
  std::optional<Roster> accepted_;
  bool has_fallen_through_ = false;
  Stopwatch since_applying_;
  Stopwatch since_last_arrival_;
  std::size_t most_applicants_ = 0;
  /// The leader's: the ranks that are alive, and have not applied.
  std::vector<int> awaited_;
};

}  // namespace tutti::detail
