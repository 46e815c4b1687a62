// Finding out whether ranks make the same call, and saying how they differ.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/transport/letter.h"
#include "core/transport/roster.h"

namespace tutti::detail {

inline constexpr std::size_t kLongestDescription = 1024;

struct Disagreement {
  /// As ranks of the job. Empty if all agree.
  std::vector<int> at_fault;
  /// A sentence on what differs, where the calls' descriptions may not show it.
  std::string finding;
};

/// The payload of an uneven call.
std::vector<std::size_t> counts_to_compare(const Call& call);
std::size_t count_in(const Letter& letter, std::size_t index);

/// Gives the same verdict on every rank.
Disagreement compare_letters(const Call& call, std::span<const Letter* const> letters,
                             const Roster& roster);

/// `compare_letters`' verdict alone, at the cost of a few comparisons.
inline bool do_letters_agree(const Call& call, std::span<const Letter* const> letters,
                             const Roster& roster) {
  if (call.is_uneven()) return compare_letters(call, letters, roster).at_fault.empty();
  const Signature own(call);
  for (const Letter* letter : letters) {
    if (letter->signature != own) return false;
  }
  return true;
}

/// The job's ranks whose value is not the commonest. All of them, if no one value is.
TUTTI_INTERNAL std::vector<int> minority(const std::vector<std::string>& values,
                                         const std::vector<int>& members);
/// An indented line for each distinct value, with the ranks that have it.
TUTTI_INTERNAL std::string list_by_rank(const std::vector<std::string>& values,
                                        const std::vector<int>& members);

Error unreceived(int sender, int receiver, std::uint64_t messages);

/// `calls` holds each rank's `describe(call)`.
TUTTI_INTERNAL Error mismatch_error(std::uint64_t sequence, const Roster& roster,
                                    const std::vector<std::string>& calls,
                                    const Disagreement& disagreement);

}  // namespace tutti::detail
