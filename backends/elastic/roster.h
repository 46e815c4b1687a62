// What the processes of an elastic job tell each other about who is in it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

/// Random, never 0, and kept for as long as the process is in the job.
using MemberId = std::uint64_t;

struct Member {
  MemberId id = 0;
  /// The rank that its launcher gave it. It orders the first generation.
  int slot = 0;
  std::vector<std::string> hosts = {};
  int port = 0;
  /// Random, and new for each try to get into a generation.
  std::uint64_t attempt = 0;
};

/// The members of one generation, in rank order. It is an *offer* until all have connected, and
/// *established* from then on.
struct Roster {
  /// Tells apart jobs that use the same address and secret, one after the other.
  std::uint64_t job = 0;
  int generation = -1;
  /// The settings that a newcomer must share.
  std::string terms = {};
  std::vector<Member> members = {};
  /// It is too small, and its members apply again at once. It only leaves silent ranks behind, so
  /// that a launcher can replace them.
  bool is_interim = false;

  bool exists() const { return generation >= 0; }
  /// Null unless it is a member.
  const Member* find(MemberId id) const;
  /// Whether it was drawn up for this very attempt of the member's.
  bool seats(const Member& member) const;
  /// More than half of the members, or half with the first. Any two majorities share a member.
  bool is_majority(const std::vector<Member>& side) const;
};

/// All that a process says of itself. It sends this on all its lines whenever it changes.
struct Report {
  /// Rises with each change, since two processes may have two lines.
  std::uint64_t version = 0;
  Member self;
  /// The latest established one that it has heard of.
  Roster roster = {};
  /// The later ones that it has accepted. They may have been established without its knowing.
  std::vector<Roster> offers = {};
  /// To whom it applies for a place in the next generation, if it wants one.
  MemberId leader = 0;
  /// Whether this attempt is spent on an offer. Were it offered another, that one would fail too.
  bool has_accepted = false;
  /// Whether it has met silence, or been silent, since its last generation began.
  bool has_doubts = false;
  /// From a leader: why its side must not go on.
  std::string refusal = {};

  std::string encode() const;
  static Report decode(std::string_view bytes);
};

std::uint64_t random_id();

}  // namespace tutti::detail
