#pragma once

#include <map>
#include <span>
#include <vector>

namespace tutti::detail {

/// Which ranks of a group share a host. Hosts are numbered in the order of their first ranks.
class Hosts {
 public:
  /// Ranks with equal `labels` share a host.
  explicit Hosts(std::span<const int> labels) {
    std::map<int, int> numbers;
    for (const int label : labels) {
      const auto [entry, is_new] = numbers.try_emplace(label, count());
      if (is_new) ranks_.emplace_back();
      std::vector<int>& neighbours = ranks_[entry->second];
      local_ranks_.push_back(static_cast<int>(neighbours.size()));
      neighbours.push_back(rank_count());
      hosts_.push_back(entry->second);
    }
  }

  int count() const { return static_cast<int>(ranks_.size()); }
  int rank_count() const { return static_cast<int>(hosts_.size()); }
  int host_of(int rank) const { return hosts_[rank]; }
  int local_rank(int rank) const { return local_ranks_[rank]; }
  const std::vector<int>& ranks_on(int host) const { return ranks_[host]; }
  int size_of(int host) const { return static_cast<int>(ranks_[host].size()); }

 private:
  std::vector<std::vector<int>> ranks_;
  std::vector<int> hosts_;
  std::vector<int> local_ranks_;
};

}  // namespace tutti::detail
