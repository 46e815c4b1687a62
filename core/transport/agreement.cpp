#include "core/transport/agreement.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

using Camp = std::pair<std::string, std::vector<int>>;

/// The ranks that share each value, in the order of their lowest ranks.
std::vector<Camp> camps_of(const std::vector<std::string>& values,
                           const std::vector<int>& members) {
  std::map<std::string, std::vector<int>> ranks_by_value;
  for (std::size_t i = 0; i < values.size(); ++i) ranks_by_value[values[i]].push_back(members[i]);
  std::vector<Camp> camps(ranks_by_value.begin(), ranks_by_value.end());
  for (Camp& camp : camps) std::sort(camp.second.begin(), camp.second.end());
  std::sort(camps.begin(), camps.end(), [](auto& a, auto& b) { return a.second < b.second; });
  return camps;
}

template <class Field>
std::vector<int> minority_by(std::span<const Letter* const> letters, const Roster& roster,
                             Field field) {
  const auto differs = [&](const Letter* letter) { return field(*letter) != field(*letters[0]); };
  if (std::none_of(letters.begin() + 1, letters.end(), differs)) return {};
  std::vector<std::string> values;
  for (const Letter* letter : letters) values.emplace_back(field(*letter));
  return minority(values, roster.members);
}

/// Each letter holds what its rank sends to each rank, and then what it expects from each.
Disagreement compare_pairwise(std::span<const Letter* const> letters, const Roster& roster) {
  for (int from = 0; from < roster.size(); ++from) {
    for (int to = 0; to < roster.size(); ++to) {
      const std::size_t sent = count_in(*letters[from], to);
      const std::size_t expected = count_in(*letters[to], roster.size() + from);
      if (sent == expected) continue;
      return {{roster.members[from], roster.members[to]},
              fmt::format("Rank {} sends {} elements to rank {}, which expects {}.\n",
                          roster.members[from], sent, roster.members[to], expected)};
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

std::size_t count_in(const Letter& letter, std::size_t index) {
  std::size_t count = 0;
  if ((index + 1) * sizeof count > letter.payload_size) {
    fail(ErrorKind::BadData, "a peer sent a garbled message. Check the backend.");
  }
  std::memcpy(&count, letter.payload().data() + index * sizeof count, sizeof count);
  return count;
}

Disagreement compare_letters(const Call& call, std::span<const Letter* const> letters,
                             const Roster& roster) {
  static_assert(std::has_unique_object_representations_v<Signature>);
  std::vector<int> at_fault = minority_by(letters, roster, [](const Letter& letter) {
    return std::string_view(reinterpret_cast<const char*>(&letter.signature), sizeof(Signature));
  });
  if (!at_fault.empty() || !call.is_uneven() || call.purpose == Purpose::Strings) {
    return {std::move(at_fault), {}};
  }
  if (call.kind == CollectiveKind::AllToAllUneven) return compare_pairwise(letters, roster);
  return {minority_by(letters, roster, [](const Letter& letter) { return letter.text(); }),
          "The ranks' counts differ.\n"};
}

std::vector<int> minority(const std::vector<std::string>& values, const std::vector<int>& members) {
  std::vector<Camp> camps = camps_of(values, members);
  std::stable_sort(camps.begin(), camps.end(),
                   [](auto& a, auto& b) { return a.second.size() > b.second.size(); });
  const bool is_tie = camps.size() > 1 && camps[0].second.size() == camps[1].second.size();
  std::vector<int> ranks;
  for (const Camp& camp : std::span(camps).subspan(is_tie ? 0 : 1)) {
    ranks.insert(ranks.end(), camp.second.begin(), camp.second.end());
  }
  std::sort(ranks.begin(), ranks.end());
  return ranks;
}

std::string list_by_rank(const std::vector<std::string>& values, const std::vector<int>& members) {
  const std::vector<Camp> camps = camps_of(values, members);
  std::size_t width = 0;
  for (const Camp& camp : camps) width = std::max(width, name_ranks(camp.second).size());
  std::string lines;
  for (const auto& [value, ranks] : camps) {
    lines += fmt::format("  {:{}}  {}\n", name_ranks(ranks), width, value);
  }
  return lines;
}

Error unreceived(int sender, int receiver, std::uint64_t messages) {
  return {ErrorKind::Mismatch,
          fmt::format("rank {} never received {} of the messages that rank {} sent it. Give each "
                      "send a receive.",
                      receiver, messages, sender),
          {sender, receiver}};
}

Error mismatch_error(std::uint64_t sequence, const Roster& roster,
                     const std::vector<std::string>& calls, const Disagreement& disagreement) {
  return {ErrorKind::Mismatch,
          fmt::format("ranks disagree on collective {}{}\n{}{}"
                      "Every rank must make the same collective calls in the same order.",
                      sequence + 1, roster.id == 0 ? "" : " of a sub-group",
                      list_by_rank(calls, roster.members), disagreement.finding),
          disagreement.at_fault};
}

}  // namespace tutti::detail
