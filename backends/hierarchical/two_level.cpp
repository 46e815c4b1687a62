#include "backends/hierarchical/two_level.h"

#include <algorithm>
#include <map>
#include <utility>

namespace tutti::detail {
namespace {

/// Who is where. The first rank of each host is its leader.
struct Layout {
  explicit Layout(const SetUp& set_up) {
    std::map<int, int> hosts;
    std::vector<int> sizes;
    for (int rank = 0; rank < set_up.rank_map.size(); ++rank) {
      const auto [entry, is_new] = hosts.try_emplace(set_up.host_of(rank), hosts.size());
      if (is_new) {
        leaders.push_back(rank);
        sizes.push_back(0);
      }
      host.push_back(entry->second);
      local_rank.push_back(sizes[entry->second]++);
    }
    own_host = host[set_up.rank_map.rank];
  }

  std::vector<int> host;  ///< For each rank, as an index into `leaders`.
  std::vector<int> local_rank;
  std::vector<int> leaders;
  int own_host = 0;
};

/// Sends each peer's bytes the nearest way.
class Router : public Backend {
 public:
  Router(Layout layout, Backend& local, std::unique_ptr<Backend> network)
      : layout_(std::move(layout)), local_(local), network_(std::move(network)) {}

  std::string name() const override { return "shm+" + network_->name(); }

  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override {
    return is_local(peer) ? local_.send(layout_.local_rank[peer], lane, bytes)
                          : note(network_->send(peer, lane, bytes));
  }
  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override {
    return is_local(peer) ? local_.receive(layout_.local_rank[peer], lane, bytes)
                          : note(network_->receive(peer, lane, bytes));
  }
  /// Nothing sleeps on both at once; where both have stalled, the limit bounds the delay.
  void wait(std::chrono::nanoseconds limit) override {
    (std::exchange(network_has_stalled_, false) ? *network_ : local_).wait(limit);
  }
  void abort() noexcept override { network_->abort(); }

 private:
  bool is_local(int peer) const { return layout_.host[peer] == layout_.own_host; }
  std::size_t note(std::size_t moved) {
    network_has_stalled_ |= moved == 0;
    return moved;
  }

  Layout layout_;
  Backend& local_;
  std::unique_ptr<Backend> network_;
  bool network_has_stalled_ = false;
};

/// In all-reduce and broadcast only the leaders use the network, so the data crosses it once for
/// each host rather than once for each rank.
class TwoLevelTransport : public Transport {
 public:
  TwoLevelTransport(const RankMap& rank_map, const Layout& layout, std::unique_ptr<Transport> local,
                    std::unique_ptr<Backend> network, const TransportTuning& tuning,
                    bool reproducible)
      : Transport(rank_map, std::make_unique<Router>(layout, local->backend(), std::move(network)),
                  tuning),
        layout_(layout),
        local_(std::move(local)),
        leaders_lane_(backend(), Lane::Collective, layout.own_host, layout.leaders),
        among_leaders_(leaders_lane_, tuning.chunk_bytes),
        reproducible_(reproducible) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override { return local_->allocate(bytes); }
  std::uint64_t moves() const override {
    return Transport::moves() + local_->moves() + leaders_lane_.moves();
  }
  void abort() noexcept override {
    local_->abort();
    Transport::abort();
  }

 private:
  Task transfer(const Call& call) override {
    if (call.kind == CollectiveKind::Broadcast) return broadcast(call);
    // A host's partial sum would round a 16-bit float twice, or overflow it.
    const bool keeps_order = is_float(call.dtype) && (reproducible_ || size_of(call.dtype) == 2);
    if (call.kind == CollectiveKind::AllReduce && !keeps_order) return all_reduce(call);
    return Transport::transfer(call);
  }

  bool is_leader() const { return layout_.local_rank[rank_map().rank] == 0; }

  static Call rooted(Call call, CollectiveKind kind, int root) {
    call.kind = kind;
    call.root = root;
    return call;
  }

  Task all_reduce(const Call& call) {
    Call inward = rooted(call, CollectiveKind::Reduce, 0);
    if (call.op == Op::Mean) inward.op = Op::Sum;  // The leaders divide, by the whole group's size.
    const Call outward = rooted(call, CollectiveKind::Broadcast, 0);
    co_await local_->perform(inward);
    if (is_leader()) co_await among_leaders_.run(call);
    co_await local_->perform(outward);
  }

  Task broadcast(const Call& call) {
    const int roots_host = layout_.host[call.root];
    const bool has_root = roots_host == layout_.own_host;
    const Call inside = rooted(call, call.kind, has_root ? layout_.local_rank[call.root] : 0);
    const Call between = rooted(call, call.kind, roots_host);
    if (has_root) co_await local_->perform(inside);
    if (is_leader()) co_await among_leaders_.run(between);
    if (!has_root) co_await local_->perform(inside);
  }

  Layout layout_;
  std::unique_ptr<Transport> local_;
  Streams leaders_lane_;
  Algorithms among_leaders_;
  bool reproducible_;
};

}  // namespace

std::unique_ptr<Transport> make_two_level_transport(const SetUp& set_up,
                                                    std::unique_ptr<Transport> local,
                                                    std::unique_ptr<Backend> network,
                                                    const TransportTuning& tuning,
                                                    bool reproducible) {
  return std::make_unique<TwoLevelTransport>(set_up.rank_map, Layout(set_up), std::move(local),
                                             std::move(network), tuning, reproducible);
}

}  // namespace tutti::detail
