#include "core/agreement/compare.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/base/fail.h"
#include "core/base/hash.h"
#include "core/base/ranks.h"
#include "core/base/wire.h"
#include "core/comm/group.h"

namespace tutti::detail {
namespace {

using List = std::vector<std::string>;

struct Difference {
  /// For each rank, the value by which it is judged.
  List values;
  /// Indented lines.
  std::string text;
};

/// `members` has, for each of `lists`, its rank in the whole job.
using Explain = Difference(const std::vector<List>& lists, const std::vector<int>& members);

Difference first_different_line(const std::vector<List>& lists, const std::vector<int>& members) {
  std::size_t line = SIZE_MAX;
  for (const List& list : lists) {
    if (list == lists[0]) continue;
    line = std::min<std::size_t>(line, std::ranges::mismatch(list, lists[0]).in1 - list.begin());
  }
  List versions;
  for (const List& list : lists) versions.push_back(line < list.size() ? list[line] : "nothing");
  return {versions, list_by_rank(versions, members)};
}

Difference items_that_some_lack(const std::vector<List>& lists, const std::vector<int>& members) {
  Difference difference;
  std::map<std::string, std::set<int>> holders;
  for (std::size_t rank = 0; rank < lists.size(); ++rank) {
    difference.values.push_back(pack(lists[rank]));
    for (const std::string& item : lists[rank]) holders[item].insert(members[rank]);
  }
  for (const auto& [item, ranks] : holders) {
    if (ranks.size() == lists.size()) continue;
    difference.text += fmt::format("  {}: only on {}\n", item,
                                   name_ranks(std::vector<int>(ranks.begin(), ranks.end())));
  }
  if (difference.text.empty()) difference.text = "  they have the same ones, in different orders\n";
  return difference;
}

void require_same(const Communicator& group, const List& mine, Explain explain,
                  std::string_view subject, std::string_view remedy, const CallOptions& options) {
  if (is_same_on_all(group, mine, options)) return;

  std::vector<List> lists;
  for (const std::string& theirs : group.all_gather_strings(pack(mine), options)) {
    lists.push_back(unpack<List>(theirs));
  }
  const std::vector<int>& members = Access::group(group)->rank_map().members;
  const Difference difference = explain(lists, members);
  throw Error(ErrorKind::Mismatch,
              fmt::format("ranks disagree on {}\n{}{}", subject, difference.text, remedy),
              minority(difference.values, members, Tie::TrustFirst));
}

}  // namespace

bool is_same_on_all(const Communicator& group, const List& list, const CallOptions& options) {
  const std::uint64_t hash = hash_of(pack(list));
  // A bit in which two hashes differ ends up set in both words.
  std::array<std::uint64_t, 2> bits = {hash, ~hash};
  group.all_reduce(bits, Op::Or, options);
  return (bits[0] & bits[1]) == 0;
}

void require_same_lines(const Communicator& group, const List& lines, std::string_view subject,
                        std::string_view remedy, const CallOptions& options) {
  if (group.size() > 1) require_same(group, lines, first_different_line, subject, remedy, options);
}

void require_same_items(const Communicator& group, const List& items, std::string_view subject,
                        std::string_view remedy, const CallOptions& options) {
  require_same(group, items, items_that_some_lack, subject, remedy, options);
}

}  // namespace tutti::detail
