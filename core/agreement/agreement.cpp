#include "core/agreement/agreement.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <map>
#include <set>

#include "core/base/fail.h"
#include "core/comm/group.h"

namespace tutti::detail {
namespace {

/// FNV-1a, which unlike `std::hash` is the same in every build.
std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001B3U;
  return hash;
}

/// Costs 16 bytes, however long the text and however many the ranks.
bool equal_everywhere(const Communicator& world, std::string_view text,
                      const CallOptions& options) {
  const std::uint64_t hash = hash_of(text);
  std::array<std::uint64_t, 2> bits = {hash, ~hash};
  world.all_reduce(bits, Op::Or, options);
  return (bits[0] & bits[1]) == 0;
}

/// The ranks outside the largest set that shares a value.
std::vector<int> dissenters(const std::vector<std::string>& values) {
  std::map<std::string_view, int> votes;
  for (const std::string& value : values) ++votes[value];
  const std::string& usual =
      *std::ranges::max_element(values, {}, [&](const std::string& value) { return votes[value]; });
  std::vector<int> ranks;
  for (std::size_t rank = 0; rank < values.size(); ++rank) {
    if (values[rank] != usual) ranks.push_back(static_cast<int>(rank));
  }
  return ranks;
}

/// Its kind in one byte, and then its text.
std::string encode(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return static_cast<char>(error.kind()) + cause_of(error);
  } catch (const std::exception& error) {
    return static_cast<char>(ErrorKind::Aborted) + cause_of(error);
  } catch (...) {
    return static_cast<char>(ErrorKind::Aborted) + std::string("an exception of unknown type");
  }
}

}  // namespace

CallOptions call_for(std::string_view purpose, CallSite site) {
  return {.tag = hash_of(purpose) >> 32, .site = site};
}

CallOptions without_timeout(CallOptions options) {
  options.timeout = Seconds(std::numeric_limits<double>::infinity());
  return options;
}

void DeferredFailure::attempt(const std::function<void()>& function) {
  if (exception_) return;
  try {
    function();
  } catch (...) {
    exception_ = std::current_exception();
  }
}

void DeferredFailure::share(const Communicator& world, const CallOptions& options) const {
  std::vector<std::string> reports;
  try {
    reports = world.all_gather_strings(exception_ ? encode(exception_) : "", options);
  } catch (const Error&) {
    if (!exception_) throw;  // Otherwise the earlier failure is the cause.
  }
  if (exception_) std::rethrow_exception(exception_);
  for (int rank = 0; rank < world.size(); ++rank) {
    const std::string& report = reports[rank];
    if (report.empty()) continue;
    const std::vector<int> culprit = in_whole_job(world, {rank});
    throw Error(static_cast<ErrorKind>(report.front()),
                fmt::format("on {}: {}", name_ranks(culprit), report.substr(1)), culprit);
  }
}

std::vector<int> in_whole_job(const Communicator& group, std::vector<int> ranks) {
  for (int& rank : ranks) rank = Access::group(group)->rank_map().members[rank];
  std::ranges::sort(ranks);
  return ranks;
}

void require_same_items(const Communicator& world, std::string_view subject,
                        const std::vector<std::string>& items, std::string_view remedy,
                        const CallOptions& options) {
  const std::string packed = pack_strings(items);
  if (equal_everywhere(world, packed, options)) return;
  const std::vector<std::string> lists = world.all_gather_strings(packed, options);
  std::map<std::string, std::set<int>> holders;
  for (int rank = 0; rank < world.size(); ++rank) {
    for (const std::string& item : unpack_strings(lists[rank])) holders[item].insert(rank);
  }
  std::string lines;
  for (const auto& [item, ranks] : holders) {
    if (std::ssize(ranks) == world.size()) continue;
    lines += fmt::format("  {}: only on {}\n", item,
                         name_ranks(in_whole_job(world, {ranks.begin(), ranks.end()})));
  }
  if (lines.empty()) lines = "  they have the same ones, in different orders\n";
  throw Error(ErrorKind::Mismatch,
              fmt::format("ranks disagree on {}\n{}{}", subject, lines, remedy),
              in_whole_job(world, dissenters(lists)));
}

std::string pack_strings(const std::vector<std::string>& strings) {
  std::string packed;
  for (const std::string& text : strings) packed += fmt::format("{}:{}", text.size(), text);
  return packed;
}

std::vector<std::string> unpack_strings(std::string_view packed) {
  std::vector<std::string> strings;
  while (!packed.empty()) {
    std::size_t length = 0;
    const char* colon = std::from_chars(packed.data(), packed.data() + packed.size(), length).ptr;
    packed.remove_prefix(std::min<std::size_t>(colon + 1 - packed.data(), packed.size()));
    packed.remove_prefix(strings.emplace_back(packed.substr(0, length)).size());
  }
  return strings;
}

std::vector<std::string> broadcast_strings(const Communicator& world,
                                           const std::vector<std::string>& strings,
                                           const CallOptions& options) {
  const std::string mine = world.is_main() ? pack_strings(strings) : "";
  return unpack_strings(world.all_gather_strings(mine, options).front());
}

}  // namespace tutti::detail
