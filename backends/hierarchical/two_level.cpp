#include "backends/hierarchical/two_level.h"

#include <utility>

#include "backends/hierarchical/pipeline.h"

namespace tutti::detail {
namespace {

/// Sends each peer's bytes the nearest way.
class Router : public Backend {
 public:
  Router(Hosts hosts, int rank, Backend& local, std::unique_ptr<Backend> network)
      : hosts_(std::move(hosts)),
        home_(hosts_.host_of(rank)),
        local_(local),
        network_(std::move(network)) {}

  std::string name() const override { return "shm+" + network_->name(); }

  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override {
    return is_local(peer) ? local_.send(hosts_.local_rank(peer), lane, bytes)
                          : note(network_->send(peer, lane, bytes));
  }
  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override {
    return is_local(peer) ? local_.receive(hosts_.local_rank(peer), lane, bytes)
                          : note(network_->receive(peer, lane, bytes));
  }
  /// Nothing sleeps on both at once; where both have stalled, the limit bounds the delay.
  void wait(std::chrono::nanoseconds limit) override {
    (std::exchange(network_has_stalled_, false) ? *network_ : local_).wait(limit);
  }
  void abort() noexcept override { network_->abort(); }

 private:
  bool is_local(int peer) const { return hosts_.host_of(peer) == home_; }
  std::size_t note(std::size_t moved) {
    network_has_stalled_ |= moved == 0;
    return moved;
  }

  Hosts hosts_;
  int home_;
  Backend& local_;
  std::unique_ptr<Backend> network_;
  bool network_has_stalled_ = false;
};

class TwoLevelTransport : public Transport {
 public:
  TwoLevelTransport(const RankMap& rank_map, const Hosts& hosts,
                    std::unique_ptr<ShmTransport> local, std::unique_ptr<Backend> network,
                    const TransportTuning& tuning, bool reproducible)
      : Transport(
            rank_map, hosts,
            std::make_unique<Router>(hosts, rank_map.rank, local->backend(), std::move(network)),
            tuning),
        local_(std::move(local)),
        levels_{hosts, *local_, collective_lane(), tuning.chunk_bytes, reproducible} {}

  std::shared_ptr<void> allocate(std::size_t bytes) override { return local_->allocate(bytes); }
  std::uint64_t moves() const override { return Transport::moves() + local_->moves(); }
  void abort() noexcept override {
    local_->abort();
    Transport::abort();
  }

 private:
  Task transfer(const Call& call) override {
    return suits_pipeline(call) ? run_pipeline(levels_, call) : Transport::transfer(call);
  }

  std::unique_ptr<ShmTransport> local_;
  TwoLevels levels_;
};

}  // namespace

std::unique_ptr<Transport> make_two_level_transport(const SetUp& set_up,
                                                    std::unique_ptr<ShmTransport> local,
                                                    std::unique_ptr<Backend> network,
                                                    TransportTuning tuning, bool reproducible) {
  std::vector<int> labels(set_up.rank_map.size());
  for (int rank = 0; rank < set_up.rank_map.size(); ++rank) labels[rank] = set_up.host_of(rank);
  // A step across the network costs as much as several more messages in the same step.
  tuning.radix = 8;
  return std::make_unique<TwoLevelTransport>(set_up.rank_map, Hosts(labels), std::move(local),
                                             std::move(network), tuning, reproducible);
}

}  // namespace tutti::detail
