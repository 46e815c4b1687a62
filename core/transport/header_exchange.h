#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/transport/call_header.h"
#include "core/transport/hosts.h"
#include "core/transport/rank_map.h"
#include "core/transport/streams.h"
#include "core/transport/task.h"

namespace tutti::detail {

/// An all-gather of call headers over byte streams.
///
/// The first rank of each host, its *leader*, collects the host's headers. The leaders run Bruck's
/// all-gather: in each step a leader passes all that it has to `radix - 1` others, and gets as much
/// from each of as many. Then it hands all headers to its neighbours.
class HeaderExchange {
 public:
  /// `streams` and `rank_map` must outlive it. No payload is longer than `payload_limit`.
  HeaderExchange(Streams& streams, const RankMap& rank_map, const Hosts& hosts, int radix,
                 std::size_t payload_limit);

  /// Fills `headers`, one for each rank, which stay valid until the next run.
  Task run(CallHeader header, std::span<const std::byte> payload,
           std::span<const CallHeader*> headers);

 private:
  /// A rank stores headers in the order of their arrival, its own first. It always sends from the
  /// start of that store.
  struct Message {
    int peer = 0;
    std::size_t headers = 0;
    std::span<const std::byte> unsent = {};
  };
  struct Step {
    std::vector<Message> sends;
    std::vector<Message> receives;
  };

  void plan_for_leader(const Hosts& hosts, int radix);
  bool send(Step& step);

  Streams& streams_;
  const RankMap& rank_map_;
  std::size_t payload_limit_;
  std::vector<Step> steps_;
  /// For each header in the store, whose it is and where it ends.
  std::vector<int> order_;
  std::vector<std::byte*> ends_;
  std::unique_ptr<std::byte[]> store_;
};

}  // namespace tutti::detail
