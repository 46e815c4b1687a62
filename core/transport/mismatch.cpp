#include "core/transport/mismatch.h"

#include <algorithm>
#include <cstring>
#include <exception>

#include "core/base/fail.h"
#include "core/base/ranks.h"

namespace tutti::detail {
namespace {

template <class Field>
std::vector<int> minority_by(std::span<const CallHeader* const> headers, const RankMap& rank_map,
                             Field field) {
  const auto differs = [&](const CallHeader* header) {
    return field(*header) != field(*headers[0]);
  };
  if (std::none_of(headers.begin() + 1, headers.end(), differs)) return {};
  std::vector<std::string> values;
  for (const CallHeader* header : headers) values.emplace_back(field(*header));
  return minority(values, rank_map.members, Tie::BlameAll);
}

/// Each header holds what its rank sends to each rank, and then what it expects from each.
Disagreement compare_pairwise(std::span<const CallHeader* const> headers, const RankMap& rank_map) {
  for (int from = 0; from < rank_map.size(); ++from) {
    for (int to = 0; to < rank_map.size(); ++to) {
      const std::size_t sent = count_in(*headers[from], to);
      const std::size_t expected = count_in(*headers[to], rank_map.size() + from);
      if (sent == expected) continue;
      return {{rank_map.members[from], rank_map.members[to]},
              fmt::format("Rank {} sends {} elements to rank {}, which expects {}.\n",
                          rank_map.members[from], sent, rank_map.members[to], expected)};
    }
  }
  return {};
}

}  // namespace

std::vector<std::size_t> counts_to_compare(const Call& call) {
  if (call.purpose == Purpose::Strings) return {call.input.count()};
  std::vector<std::size_t> counts(call.input_counts.begin(), call.input_counts.end());
  counts.insert(counts.end(), call.output_counts.begin(), call.output_counts.end());
  return counts;
}

std::size_t count_in(const CallHeader& header, std::size_t index) {
  std::size_t count = 0;
  if ((index + 1) * sizeof count > header.payload_size) {
    fail(ErrorKind::BadData, "a peer sent a garbled message. Check the backend.");
  }
  std::memcpy(&count, header.payload().data() + index * sizeof count, sizeof count);
  return count;
}

Disagreement compare_headers(const Call& call, std::span<const CallHeader* const> headers,
                             const RankMap& rank_map) {
  static_assert(std::has_unique_object_representations_v<Signature>);
  std::vector<int> at_fault = minority_by(headers, rank_map, [](const CallHeader& header) {
    return std::string_view(reinterpret_cast<const char*>(&header.signature), sizeof(Signature));
  });
  if (!at_fault.empty() || !call.is_uneven() || call.purpose == Purpose::Strings) {
    return {std::move(at_fault), {}};
  }
  if (call.kind == CollectiveKind::AllToAllUneven) return compare_pairwise(headers, rank_map);
  return {minority_by(headers, rank_map, [](const CallHeader& header) { return header.text(); }),
          "The ranks' counts differ.\n"};
}

Error unreceived(int sender, int receiver, std::uint64_t messages) {
  return {ErrorKind::Mismatch,
          fmt::format("rank {} never received {} of the messages that rank {} sent it. Give each "
                      "send a receive.",
                      receiver, messages, sender),
          {sender, receiver}};
}

std::string account_for(const Call& call) {
  std::string account = describe(call);
  // Only a blocking call is sure to run on its caller's thread.
  if (call.is_blocking && std::current_exception()) account += '\n' + current_cause();
  return account.substr(0, kLongestDescription);
}

Error mismatch_error(std::uint64_t sequence, const RankMap& rank_map,
                     const std::vector<std::string>& accounts, const Disagreement& disagreement) {
  std::vector<std::string> calls;
  std::vector<int> failed;
  std::string cause;
  for (const std::string& account : accounts) {
    const int rank = rank_map.members[calls.size()];
    const std::size_t end = account.find('\n');
    calls.push_back(account.substr(0, end));
    if (end == std::string::npos) continue;
    if (failed.empty()) cause = fmt::format("rank {} failed: {}", rank, account.substr(end + 1));
    failed.push_back(rank);
  }
  if (!failed.empty() && failed.size() < accounts.size()) {
    std::string listing = list_by_rank(calls, rank_map.members);
    listing.pop_back();
    return {ErrorKind::Aborted,
            fmt::format("{}\nAfter that, the ranks made different calls:\n{}", cause, listing),
            failed};
  }
  return {ErrorKind::Mismatch,
          fmt::format("ranks disagree on collective {}{}\n{}{}"
                      "Every rank must make the same collective calls in the same order.",
                      sequence + 1, rank_map.id == 0 ? "" : " of a sub-group",
                      list_by_rank(calls, rank_map.members), disagreement.finding),
          disagreement.at_fault};
}

}  // namespace tutti::detail
