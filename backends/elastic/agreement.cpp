#include "backends/elastic/agreement.h"

#include <algorithm>

#include "backends/elastic/standing.h"
#include "core/base/fail.h"
#include "core/base/ranks.h"

namespace tutti::detail {
namespace {

using Presence = Contacts::Presence;

/// How long a job that could begin waits for one more of its ranks.
constexpr Seconds kTimeForLatecomers(5);
/// The number of possible leaders that are called at once doubles this often.
constexpr Seconds kTimeToAnswer(0.25);

}  // namespace

Agreement::Agreement(Options options, Member self, Contacts& contacts, MasterAddress& master)
    : options_(std::move(options)),
      contacts_(contacts),
      master_(master),
      own_{.self = std::move(self)} {
  publish();
}

void Agreement::apply(bool has_doubts) {
  own_.self.attempt = random_id();
  own_.leader = 0;
  own_.has_doubts |= has_doubts;
  is_applying_ = true;
  accepted_.reset();
  has_fallen_through_ = has_newcomers_ = false;
  since_applying_ = since_last_arrival_ = Stopwatch();
  most_applicants_ = 0;
  awaited_.clear();
}

void Agreement::establish() {
  if (accepted_->generation > own_.roster.generation) own_.roster = *accepted_;
  accepted_.reset();
  own_.offers.clear();
  own_.leader = 0;
  own_.has_doubts = is_applying_ = false;
  has_had_place_ = has_stale_calls_ = true;
}

void Agreement::advance() {
  if (std::exchange(has_stale_calls_, false)) contacts_.hang_up();
  const std::vector<MemberId> losses = contacts_.take_losses();
  learn_rosters();
  // A newcomer that takes a door must hear of the running job at once, or it may found another.
  // So every process keeps a line to its own host's door, and each door's holder to the master's.
  const Report* const doorkeeper = contacts_.knock({options_.own_host});
  if (doorkeeper != nullptr && doorkeeper->self.id == own_.self.id)
    contacts_.knock(master_.hosts());
  if (!is_applying_) {
    look_for_newcomers();
  } else if (accepted_) {
    watch_offer(losses);
  } else {
    choose_leader();
    if (own_.leader == own_.self.id) {
      lead();
    } else if (const Report* const leader = contacts_.report_of(own_.leader)) {
      follow(*leader);
    }
  }
  publish();
}

void Agreement::learn_rosters() {
  for (const auto& [id, report] : contacts_.reports()) {
    const Roster& heard = report->roster;
    if (heard.generation <= own_.roster.generation) continue;
    if (own_.roster.exists() && heard.job != own_.roster.job) continue;
    if (heard.terms != options_.terms) {
      fail(ErrorKind::Mismatch,
           "this process cannot join the job, whose settings differ\n  the job: {}\n  here: {}\n"
           "Give it the same options and TUTTI_ variables.",
           heard.terms, options_.terms);
    }
    own_.roster = heard;
  }
  std::erase_if(own_.offers,
                [&](const Roster& offer) { return offer.generation <= own_.roster.generation; });
  for (const Member& member : own_.roster.members) hosts_.insert(member.hosts);
}

void Agreement::look_for_newcomers() {
  const std::vector<Member>& members = own_.roster.members;
  const bool has_room =
      !members.empty() && members[0].id == own_.self.id && std::ssize(members) < options_.full_size;
  has_newcomers_ = has_room && std::ranges::any_of(applicants(), [&](const Report* applicant) {
                     return own_.roster.find(applicant->self.id) == nullptr;
                   });
  if (has_room) knock_at_all_doors();
}

/// On a host that has no member, newcomers gather at the door and hear of the job only from there.
void Agreement::knock_at_all_doors() {
  contacts_.knock(master_.hosts());
  for (const std::vector<std::string>& host : hosts_) contacts_.knock(host);
}

void Agreement::choose_leader() {
  if (!has_had_place_) {
    const Report* const founder = contacts_.knock(master_.hosts());
    own_.leader = founder != nullptr && !options_.only_joins ? founder->self.id : 0;
  }
  if (own_.roster.exists()) {
    own_.leader = first_present();
  } else if (contacts_.is_barred(master_.hosts())) {
    fail(ErrorKind::Startup,
         "{} belongs to another job or program. Give this job a MASTER_PORT of its own, and all "
         "its ranks the same TUTTI_TOKEN and TUTTI_MIN_RANKS.",
         options_.master);
  }
}

/// The roster's first member that is neither dead nor silent, or 0 while that is not known.
MemberId Agreement::first_present() {
  if (has_had_place_ && own_.roster.find(own_.self.id) == nullptr) {
    fail(ErrorKind::RankLost,
         "this rank was silent for too long, and the job has gone on without it. Start it again "
         "to join. To allow longer pauses, raise TUTTI_HEARTBEAT_TIMEOUT.");
  }
  const int most_calls =
      1 << static_cast<int>(std::min(since_applying_.elapsed() / kTimeToAnswer, 20.0));
  int unknown = 0;
  bool are_all_dead = true;
  for (const Member& member : own_.roster.members) {
    const Presence presence = member.id == own_.self.id ? Presence::Heard : contacts_.call(member);
    if (presence == Presence::Heard) return unknown == 0 ? member.id : 0;
    own_.has_doubts |= presence == Presence::Silent;
    are_all_dead &= presence == Presence::Dead;
    if (presence == Presence::Unknown && ++unknown == most_calls) break;
  }
  if (are_all_dead) fail(ErrorKind::Startup, "the job that this process was to join has ended.");
  return 0;
}

void Agreement::follow(const Report& leader) {
  if (!leader.refusal.empty()) throw Error(ErrorKind::RankLost, leader.refusal);
  if (leader.offers.empty()) return;
  const Roster& offer = leader.offers.back();
  const bool is_the_leaders = leader.leader == leader.self.id && offer.seats(leader.self);
  if (is_the_leaders && offer.seats(own_.self)) accept(offer);
}

std::vector<const Report*> Agreement::applicants() const {
  std::vector<const Report*> found = {&own_};
  for (const auto& [id, report] : contacts_.reports()) {
    if (id != own_.self.id && report->leader == own_.self.id && !report->has_accepted &&
        report->roster.generation == own_.roster.generation &&
        report->roster.job == own_.roster.job) {
      found.push_back(report);
    }
  }
  return found;
}

void Agreement::lead() {
  if (own_.roster.exists()) knock_at_all_doors();
  const std::vector<const Report*> applying = applicants();
  std::set<MemberId> settled;
  std::vector<Roster> precedents;
  if (own_.roster.exists()) precedents.push_back(own_.roster);
  for (const Report* applicant : applying) {
    settled.insert(applicant->self.id);
    for (const Roster& offer : applicant->offers) {
      const auto is_same = [&](const Roster& other) {
        return other.generation == offer.generation && other.seats(offer.members.at(0));
      };
      if (std::ranges::none_of(precedents, is_same)) precedents.push_back(offer);
    }
  }

  awaited_.clear();
  bool is_one_silent = false;
  for (const Roster& precedent : precedents) {
    for (int rank = 0; rank < std::ssize(precedent.members); ++rank) {
      if (!settled.insert(precedent.members[rank].id).second) continue;
      const Presence presence = contacts_.call(precedent.members[rank]);
      is_one_silent |= presence == Presence::Silent;
      if (presence == Presence::Heard || presence == Presence::Unknown) awaited_.push_back(rank);
    }
  }
  own_.has_doubts |= is_one_silent;
  if (!awaited_.empty()) return;

  Roster offer{random_id(), 0, options_.terms, draw_up(applying, precedents)};
  const bool has_doubts = std::ranges::any_of(applying, &Report::has_doubts);
  for (const Roster& precedent : precedents) {
    if (!has_quorum(precedent, offer.members, has_doubts)) return;
    offer.generation = std::max(offer.generation, precedent.generation + 1);
  }
  if (!precedents.empty()) offer.job = precedents.front().job;
  const bool waits = is_worth_waiting(offer.members.size());
  offer.is_interim = waits && is_one_silent && own_.roster.exists();
  if (!waits || offer.is_interim) accept(std::move(offer));
}

/// Those who have had a place keep their order, and newcomers follow.
std::vector<Member> Agreement::draw_up(const std::vector<const Report*>& applicants,
                                       const std::vector<Roster>& precedents) const {
  std::map<MemberId, std::size_t> places;
  for (const Roster& precedent : precedents) {
    for (const Member& member : precedent.members) places.try_emplace(member.id, places.size());
  }
  std::vector<Member> members;
  members.reserve(applicants.size());
  for (const Report* applicant : applicants) members.push_back(applicant->self);
  const auto seniority = [&](const Member& member) {
    const auto place = places.find(member.id);
    return std::pair(place == places.end() ? places.size() : place->second, member.slot);
  };
  // The leader stays first, so that it is never among those who are cut for lack of room.
  std::ranges::stable_sort(members.begin() + 1, members.end(), {}, seniority);
  members.resize(std::min<std::size_t>(members.size(), options_.full_size));
  if (!own_.roster.exists()) std::ranges::stable_sort(members, {}, &Member::slot);
  return members;
}

bool Agreement::has_quorum(const Roster& precedent, const std::vector<Member>& side,
                           bool has_doubts) {
  if (precedent.is_majority(side)) return true;
  std::vector<int> missing;
  bool are_all_dead = true;
  for (int rank = 0; rank < std::ssize(precedent.members); ++rank) {
    const Member& member = precedent.members[rank];
    if (std::ranges::find(side, member.id, &Member::id) != side.end()) continue;
    missing.push_back(rank);
    are_all_dead &= contacts_.call(member) == Presence::Dead;
  }
  if (are_all_dead && !has_doubts) return true;
  if (!are_all_dead && since_applying_.elapsed() < options_.heartbeat_timeout) return false;
  own_.refusal = fmt::format(
      "this side of the job has lost {} of {}, and is no majority. It ends, since the others may "
      "have gone on without it. Check their hosts and the network.",
      name_ranks(missing), precedent.members.size());
  publish();
  throw Error(ErrorKind::RankLost, own_.refusal);
}

/// A side that stays too small gets its generation all the same, in which it can save.
bool Agreement::is_worth_waiting(std::size_t size) {
  if (size > most_applicants_) since_last_arrival_ = Stopwatch();
  most_applicants_ = std::max(most_applicants_, size);
  const Seconds waited = since_last_arrival_.elapsed();
  const auto count = static_cast<int>(size);
  if (own_.roster.exists()) {
    if (count >= options_.min_ranks) return false;
    const Relief relief = Standing::read_relief();
    // The launcher stops saying so once the replacement has started, a moment before it applies.
    if (relief == Relief::IsComing) since_last_arrival_ = Stopwatch();
    return relief != Relief::NoneWillCome && since_applying_.elapsed() < options_.timeout / 2 &&
           (relief == Relief::IsComing || waited < options_.heartbeat_timeout);
  }
  // Without a majority, these may be the replacements of a job that runs on out of their reach.
  const bool may_found =
      count >= options_.min_ranks && (options_.is_one_host || 2 * count > options_.full_size);
  return count < options_.full_size && (waited < kTimeForLatecomers || !may_found);
}

void Agreement::accept(Roster offer) {
  own_.offers.push_back(offer);
  accepted_ = std::move(offer);
}

/// The leader watches all members, and they watch the leader.
void Agreement::watch_offer(const std::vector<MemberId>& losses) {
  for (const Member& member : accepted_->members) {
    const bool is_watched = own_.leader == own_.self.id || own_.leader == member.id;
    if (!is_watched || member.id == own_.self.id) continue;
    const Report* const report = contacts_.report_of(member.id);
    has_fallen_through_ |= report == nullptr || report->self.attempt != member.attempt ||
                           report->leader != own_.leader ||
                           std::ranges::find(losses, member.id) != losses.end();
  }
}

void Agreement::publish() {
  own_.has_accepted = accepted_.has_value();
  if (own_.encode() == published_) return;
  ++own_.version;
  published_ = own_.encode();
  contacts_.publish(own_);
}

std::string Agreement::describe_wait() const {
  if (std::vector<int> ranks = awaited_; !ranks.empty()) {
    std::ranges::sort(ranks);
    return fmt::format("{} to call regroup(). Every rank must call it.", name_ranks(ranks));
  }
  if (has_had_place_ && most_applicants_ > 0) return "newcomers, since the job has too few ranks.";
  if (has_had_place_) return "the other ranks to call regroup(). Every rank must call it.";
  if (own_.roster.exists()) {
    return "a place in the running job. It takes in newcomers while it has fewer ranks than "
           "WORLD_SIZE, when its ranks call regroup().";
  }
  if (options_.only_joins)
    return fmt::format("a running job at {}. It may have ended, or be cut off.", options_.master);
  if (own_.leader == own_.self.id) {
    return fmt::format("more than {} of the job's {} ranks to come to {}. Check that they run.",
                       most_applicants_, options_.full_size, options_.master);
  }
  return fmt::format(
      "the job to begin at {}. Check that all ranks run, and that MASTER_ADDR and MASTER_PORT lead "
      "to the host of one.",
      options_.master);
}

}  // namespace tutti::detail
