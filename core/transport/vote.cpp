#include "core/transport/vote.h"

#include <algorithm>

#include "core/base/splitmix.h"
#include "core/transport/message_batch.h"
#include "core/transport/tree_algorithms.h"

namespace tutti::detail {
namespace {

/// Each count is added by one rank and subtracted by another that must have the same.
std::uint64_t checksum_of_counts(const Call& call, int rank, int size) {
  const auto hash = [](std::uint64_t from, std::uint64_t to, std::uint64_t count) {
    return splitmix(splitmix((from << 32) + to + kSplitMixStep) + count);
  };
  std::uint64_t checksum = 0;
  for (int peer = 0; peer < std::ssize(call.output_counts); ++peer) {
    if (call.kind == CollectiveKind::AllToAllUneven) {
      checksum += hash(rank, peer, call.input_counts[peer]);
      checksum -= hash(peer, rank, call.output_counts[peer]);
    } else {
      checksum += hash(rank, peer, call.output_counts[peer]);
      checksum -= hash((rank + 1) % size, peer, call.output_counts[peer]);
    }
  }
  return checksum;
}

}  // namespace

Vote::Vote(Streams& streams, const Hosts& hosts) : streams_(streams) {
  const int home = hosts.host_of(streams.rank());
  const std::vector<int>& neighbours = hosts.ranks_on(home);
  parent_ = neighbours.front();
  if (streams.rank() != parent_) return;

  // The same tree as that of `TreeAlgorithms`, so that both use the same links.
  for (int span = 1; span < hosts.count(); span *= kTreeRadix) {
    const int first = home - home % (span * kTreeRadix);
    if (first != home) {
      parent_ = hosts.ranks_on(first).front();
      break;
    }
    const int end = std::min(hosts.count(), home + span * kTreeRadix);
    for (int host = home + span; host < end; host += span) {
      children_.push_back(hosts.ranks_on(host).front());
    }
  }
  children_.insert(children_.end(), neighbours.begin() + 1, neighbours.end());
  ballots_.resize(children_.size());
}

Task Vote::run(const Call& call) {
  Ballot own{Signature(call), checksum_of_counts(call, streams_.rank(), streams_.size()), 0,
             call.is_blocking, call.news};
  MessageBatch batch(streams_);
  const auto has_moved = [&] { return batch.advance(); };
  for (std::size_t child = 0; child < children_.size(); ++child) {
    batch.receive(children_[child], std::as_writable_bytes(std::span(&ballots_[child], 1)));
  }
  co_await until(has_moved);

  for (const Ballot& ballot : ballots_) {
    own.checksum += ballot.checksum;
    own.signatures_differ |= ballot.signatures_differ | (ballot.signature != own.signature ? 1 : 0);
    own.is_blocking &= ballot.is_blocking;
    own.news |= ballot.news;
  }
  verdict_ = own;
  batch.send(parent_, std::as_bytes(std::span(&own, 1)));
  batch.receive(parent_, std::as_writable_bytes(std::span(&verdict_, 1)));
  co_await until(has_moved);

  for (const int child : children_) batch.send(child, std::as_bytes(std::span(&verdict_, 1)));
  co_await until(has_moved);
}

}  // namespace tutti::detail
