#include "core/training/usage.h"

#include <algorithm>
#include <utility>

#include "core/base/fail.h"
#include "core/comm/group.h"

namespace tutti::detail {
namespace {

constexpr std::uint8_t kUsedSomewhere = 1;
constexpr std::uint8_t kUnusedSomewhere = 2;
constexpr int kMostNames = 20;

}  // namespace

GradientUsage::GradientUsage(std::vector<std::string> names, bool find_unused, bool static_graph)
    : names_(std::move(names)),
      find_unused_(find_unused),
      static_graph_(static_graph),
      flags_(names_.size()) {}

void GradientUsage::exchange(const Communicator& group,
                             const std::optional<std::vector<bool>>& produced,
                             const CallOptions& options) {
  if (static_graph_ && exchanged_) {
    if (!produced) return;
    // A rank that only stood in at first may use what any other rank did.
    for (std::size_t i = first_produced_.size(); i < flags_.size(); ++i) {
      first_produced_.push_back(used(i) && ((*produced)[i] || !find_unused_));
    }
    require_unchanged(group, *produced);
    return;
  }
  std::ranges::fill(flags_, 0);
  if (produced) {
    first_produced_ = *produced;
    for (std::size_t i = 0; i < flags_.size(); ++i) {
      flags_[i] = (*produced)[i] ? kUsedSomewhere : kUnusedSomewhere;
    }
  }
  if (group.size() > 1) group.all_reduce(flags_, Op::Or, options);

  if (!find_unused_) {
    std::vector<bool> unused;
    unused.reserve(flags_.size());
    for (const std::uint8_t flags : flags_) unused.push_back((flags & kUnusedSomewhere) != 0);
    if (const std::string names = list_names(unused); !names.empty()) {
      throw UnusedGradients(
          ErrorKind::InvalidState,
          fmt::format(
              "some rank has no gradient for {}. Use them in the loss on every rank, or leave "
              "find_unused_parameters on.",
              names));
    }
  }
  exchanged_ = true;
}

bool GradientUsage::used(std::size_t index) const { return (flags_[index] & kUsedSomewhere) != 0; }

void GradientUsage::require_unchanged(const Communicator& group,
                                      const std::vector<bool>& produced) const {
  if (produced == first_produced_) return;
  std::vector<bool> changed(produced.size());
  for (std::size_t i = 0; i < first_produced_.size(); ++i) {
    changed[i] = produced[i] != first_produced_[i];
  }
  const int rank = Access::group(group)->rank_map().members[group.rank()];
  const std::string reason = fmt::format(
      "static_graph is set, but rank {} changed its use of {} since the first step. Turn "
      "static_graph off.",
      rank, list_names(changed));
  // With no exchange, this is the only way for the others to learn of it.
  if (group.size() > 1) group.abort(reason);
  throw Error(ErrorKind::InvalidState, reason, {rank});
}

std::string GradientUsage::list_names(const std::vector<bool>& chosen) const {
  std::string list;
  int count = 0;
  for (std::size_t i = 0; i < names_.size(); ++i) {
    if (chosen[i] && ++count <= kMostNames) list += (count > 1 ? ", " : "") + names_[i];
  }
  return count > kMostNames ? fmt::format("{} and {} more", list, count - kMostNames) : list;
}

}  // namespace tutti::detail
