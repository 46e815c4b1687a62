// Finding out whether ranks make the same call, and saying how they differ.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <tutti/error.h>

#include "core/transport/call_header.h"
#include "core/transport/rank_map.h"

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
std::size_t count_in(const CallHeader& header, std::size_t index);

/// Gives the same verdict on every rank.
Disagreement compare_headers(const Call& call, std::span<const CallHeader* const> headers,
                             const RankMap& rank_map);

/// `compare_headers`' verdict alone, at the cost of a few comparisons.
inline bool do_headers_agree(const Call& call, std::span<const CallHeader* const> headers,
                             const RankMap& rank_map) {
  if (call.is_uneven()) return compare_headers(call, headers, rank_map).at_fault.empty();
  const Signature own(call);
  for (const CallHeader* header : headers) {
    if (header->signature != own) return false;
  }
  return true;
}

Error unreceived(int sender, int receiver, std::uint64_t messages);

/// What this rank tells the others once they disagree: its call and, on further lines, the
/// exception that its caller is handling, if any. At most `kLongestDescription` long.
std::string account_for(const Call& call);

/// Usually a `Mismatch`. But if only some ranks are handling an exception, that is what has taken
/// them off the common path, and so it is the error.
Error mismatch_error(std::uint64_t sequence, const RankMap& rank_map,
                     const std::vector<std::string>& accounts, const Disagreement& disagreement);

}  // namespace tutti::detail
