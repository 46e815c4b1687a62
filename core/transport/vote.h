#pragma once

#include <cstdint>
#include <vector>

#include "core/transport/call.h"
#include "core/transport/hosts.h"
#include "core/transport/streams.h"
#include "core/transport/task.h"

namespace tutti::detail {

/// How a large group finds out whether its ranks make the same call, in O(log n) bytes for each.
///
/// Ballots are merged up a tree and the verdict comes back down. A host's ranks are the children of
/// its leader, and the leaders form a tree of their own. The messages do not depend on the call, so
/// ranks that disagree still complete the vote.
class Vote {
 public:
  struct Ballot {
    Signature signature;
    /// Over all ranks, these add up to 0 if the counts of an uneven call fit together.
    std::uint64_t checksum = 0;
    std::uint32_t signatures_differ = 0;
    std::uint16_t is_blocking = 0;
    News news = 0;

    bool is_unanimous() const { return signatures_differ == 0 && checksum == 0; }
  };

  /// `streams` must outlive it.
  Vote(Streams& streams, const Hosts& hosts);

  Task run(const Call& call);
  /// Of the last run, and alike on all ranks.
  const Ballot& verdict() const { return verdict_; }

 private:
  Streams& streams_;
  /// The root's is itself.
  int parent_;
  std::vector<int> children_;
  std::vector<Ballot> ballots_;
  Ballot verdict_;
};

}  // namespace tutti::detail
