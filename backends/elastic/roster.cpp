#include "backends/elastic/roster.h"

#include <algorithm>

#include "backends/net/crypto.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

std::string encode_member(const Member& member) {
  return pack(member.id, member.slot, member.hosts, member.port, member.attempt);
}

Member decode_member(std::string_view bytes) {
  Member member;
  WireReader(bytes).unpack(member.id, member.slot, member.hosts, member.port, member.attempt);
  return member;
}

std::string encode_roster(const Roster& roster) {
  std::vector<std::string> members(roster.members.size());
  std::ranges::transform(roster.members, members.begin(), encode_member);
  return pack(roster.job, roster.generation, roster.terms, members, roster.is_interim);
}

Roster decode_roster(std::string_view bytes) {
  Roster roster;
  std::vector<std::string> members;
  WireReader(bytes).unpack(roster.job, roster.generation, roster.terms, members, roster.is_interim);
  for (const std::string& member : members) roster.members.push_back(decode_member(member));
  return roster;
}

}  // namespace

const Member* Roster::find(MemberId id) const {
  const auto found = std::ranges::find(members, id, &Member::id);
  return found == members.end() ? nullptr : &*found;
}

bool Roster::seats(const Member& member) const {
  const Member* const entry = find(member.id);
  return entry != nullptr && entry->attempt == member.attempt;
}

bool Roster::is_majority(const std::vector<Member>& side) const {
  std::size_t votes = 0;  // Two for each member, and one more for the first, which breaks a tie.
  for (const Member& member : side) {
    if (find(member.id) != nullptr) votes += member.id == members.front().id ? 3 : 2;
  }
  return votes > members.size();
}

std::string Report::encode() const {
  std::vector<std::string> offered(offers.size());
  std::ranges::transform(offers, offered.begin(), encode_roster);
  return pack(version, encode_member(self), encode_roster(roster), offered, leader, has_accepted,
              has_doubts, refusal);
}

Report Report::decode(std::string_view bytes) {
  Report report;
  std::string self;
  std::string roster;
  std::vector<std::string> offers;
  WireReader(bytes).unpack(report.version, self, roster, offers, report.leader, report.has_accepted,
                           report.has_doubts, report.refusal);
  report.self = decode_member(self);
  report.roster = decode_roster(roster);
  for (const std::string& offer : offers) report.offers.push_back(decode_roster(offer));
  return report;
}

std::uint64_t random_id() { return unpack<std::uint64_t>(random_bytes(8)) | 1U; }

}  // namespace tutti::detail
