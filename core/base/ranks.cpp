#include "core/base/ranks.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string_view>

#include <fmt/core.h>

namespace tutti::detail {
namespace {

struct Holders {
  std::string_view value;
  std::vector<int> ranks = {};  ///< Ascending.
};

/// One entry for each distinct value, in the order in which they first occur.
std::vector<Holders> group_by_value(const std::vector<std::string>& values,
                                    const std::vector<int>& members) {
  std::vector<Holders> groups;
  std::map<std::string_view, std::size_t> places;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const auto [place, is_new] = places.try_emplace(values[index], groups.size());
    if (is_new) groups.push_back({values[index]});
    groups[place->second].ranks.push_back(members[index]);
  }
  for (Holders& holders : groups) std::ranges::sort(holders.ranks);
  return groups;
}

}  // namespace

std::string name_ranks(std::span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
    first = last + 1;
  }
  return text;
}

std::vector<int> all_ranks(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::vector<int> minority(const std::vector<std::string>& values, const std::vector<int>& members,
                          Tie tie) {
  std::vector<Holders> groups = group_by_value(values, members);
  const auto votes = [](const Holders& holders) { return holders.ranks.size(); };
  const auto commonest = std::ranges::max_element(groups, {}, votes);
  if (tie == Tie::TrustFirst || std::ranges::count(groups, votes(*commonest), votes) == 1) {
    groups.erase(commonest);
  }
  std::vector<int> ranks;
  for (const Holders& holders : groups) {
    ranks.insert(ranks.end(), holders.ranks.begin(), holders.ranks.end());
  }
  std::ranges::sort(ranks);
  return ranks;
}

std::string list_by_rank(const std::vector<std::string>& values, const std::vector<int>& members) {
  std::vector<Holders> groups = group_by_value(values, members);
  std::ranges::sort(groups, {}, &Holders::ranks);
  std::size_t width = 0;
  for (const Holders& holders : groups) width = std::max(width, name_ranks(holders.ranks).size());
  std::string lines;
  for (const auto& [value, ranks] : groups) {
    lines += fmt::format("  {:{}}  {}\n", name_ranks(ranks), width, value);
  }
  return lines;
}

}  // namespace tutti::detail
