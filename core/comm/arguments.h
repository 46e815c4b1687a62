// Checks a call's arguments and turns them into a `Call`. A refusal changes nothing, on any rank.
#pragma once

#include "core/transport/call.h"
#include "core/transport/rank_map.h"

namespace tutti::detail {

class CallMaker {
 public:
  using Counts = std::span<const std::size_t>;

  CallMaker(const RankMap& rank_map, const CallOptions& options)
      : rank_(rank_map.rank), size_(rank_map.size()), options_(options) {}

  Call all_reduce(View data, Op op) const;
  Call reduce(View data, int root, Op op) const;
  Call broadcast(View data, int root) const;
  Call all_gather(ConstView input, View output) const;
  Call all_gather_uneven(ConstView input, View output, Counts counts) const;
  Call all_gather_strings(const std::string& text, std::vector<std::string>& output) const;
  Call gather(ConstView input, View output, int root) const;
  Call scatter(ConstView input, View output, int root) const;
  Call reduce_scatter(ConstView input, View output, Op op) const;
  Call all_to_all(ConstView input, View output) const;
  Call all_to_all_uneven(ConstView input, Counts input_counts, View output,
                         Counts output_counts) const;
  Call barrier(Purpose purpose = Purpose::Plain) const;
  Call send(ConstView data, int to) const;
  Call receive(View data, int from) const;
  Call receive_any(View data, int& sender) const;

 private:
  Call make(const Collective& collective, std::size_t count,
            Purpose purpose = Purpose::Plain) const;
  void check_counts(const Call& call, Counts counts, ConstView buffer) const;

  int rank_;
  int size_;
  const CallOptions& options_;
};

}  // namespace tutti::detail
