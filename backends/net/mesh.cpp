#include "backends/net/mesh.h"

#include <algorithm>
#include <set>

#include "backends/net/open_files.h"
#include "backends/net/switchboard.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"

namespace tutti::detail {
namespace {

/// Each rank calls the lower ranks while it accepts the higher ones.
class MeshBuilder {
 public:
  MeshBuilder(const SetUp& set_up, const MeshShape& shape)
      : set_up_(set_up),
        shape_(shape),
        rank_map_(set_up.rank_map),
        own_rank_(rank_map_.members[rank_map_.rank]),
        reached_hosts_{set_up.host_of(rank_map_.rank)},
        links_(rank_map_.size() * shape.connections_per_pair) {
    for (int peer = 0; peer < rank_map_.size(); ++peer) {
      if (peer == rank_map_.rank || (shape.includes && !shape.includes(peer))) continue;
      for (int index = 0; index < shape.connections_per_pair; ++index)
        missing_.insert({peer, index});
    }
    if (!missing_.empty())
      make_room_for_files(missing_.size() + 2, fmt::format("rank {}", own_rank_));
  }

  /// What it takes to accept this mesh's callers.
  Switchboard::Options listeners() const {
    Switchboard::Options options{.unix_lines =
                                     shape_.prefers_unix ? shape_.connections_per_pair : 0};
    for (const Line line : missing_) {
      if (line.peer < rank_map_.rank) continue;
      const bool uses_unix = shape_.prefers_unix && set_up_.is_on_my_host(line.peer);
      (uses_unix ? options.listens_on_unix : options.listens_on_tcp) = true;
    }
    return options;
  }

  std::vector<Link> build(Switchboard& switchboard) {
    for (const Line line : missing_) {
      if (line.peer < rank_map_.rank) switchboard.call(line, line.number);
    }
    const LinkSource::Handler handler{[this, lines = missing_](Line line) {
                                        return line.peer > rank_map_.rank && lines.contains(line);
                                      },
                                      [this](Line line, Link link) { add(line, std::move(link)); },
                                      [this](const LinkSource::Setback& setback) {
                                        check(setback);
                                        return true;
                                      },
                                      [](const Error& error) { throw Error(error); }};

    Deadline deadline(set_up_.timeout, set_up_.check);
    while (!missing_.empty()) {
      if (deadline.has_expired()) give_up(switchboard.oldest_call());
      std::vector<pollfd> watched;
      if (const Seconds limit = switchboard.watch(watched); limit > Seconds(0))
        deadline.at_most(limit).await(watched);
      switchboard.advance(watched, handler);
    }
    return std::move(links_);
  }

 private:
  void add(Line line, Link link) {
    links_[line.peer * shape_.connections_per_pair + line.number] = std::move(link);
    reached_hosts_.insert(set_up_.host_of(line.peer));
    missing_.erase(line);
  }

  /// Throws if it is no use to call again.
  void check(const LinkSource::Setback& setback) {
    if (set_up_.check) set_up_.check();
    const int callee = rank_map_.members[setback.line.peer];
    if (setback.is_refused) {
      throw Error(ErrorKind::Startup,
                  fmt::format("rank {} has another secret than rank {}. Give all ranks the same "
                              "TUTTI_TOKEN.",
                              own_rank_, callee),
                  {own_rank_, callee});
    }
    const int host = set_up_.host_of(setback.line.peer);
    if (setback.has_connected) reached_hosts_.insert(host);
    if (setback.waited < kSlowStart) return;
    // In a job's first mesh, a host that takes no connection is behind a firewall, and not worth
    // the whole timeout.
    if (set_up_.control == nullptr && !reached_hosts_.contains(host))
      throw Error(ErrorKind::Startup, setback.complaint, {callee});
    if (!std::exchange(has_warned_, true)) log(LogLevel::Warning, setback.complaint);
  }

  [[noreturn]] void give_up(const std::optional<LinkSource::Setback>& call) const {
    if (call)
      throw Error(ErrorKind::Startup, call->complaint, {rank_map_.members[call->line.peer]});
    std::set<int> callers;
    for (const Line line : missing_) callers.insert(rank_map_.members[line.peer]);
    const std::vector<int> ranks(callers.begin(), callers.end());
    throw Error(ErrorKind::Startup,
                fmt::format("{} did not connect to rank {} within {:g} s. {}", name_ranks(ranks),
                            own_rank_, set_up_.timeout.count(), Switchboard::kNetworkAdvice),
                ranks);
  }

  const SetUp& set_up_;
  const MeshShape& shape_;
  const RankMap& rank_map_;
  /// In the job, for messages.
  int own_rank_;
  std::set<Line> missing_;
  std::set<int> reached_hosts_;
  bool has_warned_ = false;
  std::vector<Link> links_;
};

}  // namespace

std::vector<Link> connect_mesh(const SetUp& set_up, const MeshShape& shape) {
  MeshBuilder builder(set_up, shape);
  Switchboard switchboard(set_up, builder.listeners());
  return builder.build(switchboard);
}

Wiring connect_control_links(const SetUp& set_up, bool wants_tcp) {
  const std::vector<int>& hosts = set_up.network.hosts;
  const Ring ring(set_up.rank_map.rank, hosts);
  const MeshShape shape{.prefers_unix = true,
                        .includes = [&](int peer) { return ring.is_neighbour(peer); }};
  if (ring.is_complete()) return {ring, connect_mesh(set_up, shape)};

  MeshBuilder builder(set_up, shape);
  const auto local_size = std::ranges::count(hosts, hosts[ring.rank()]);
  auto switchboard = std::make_unique<Switchboard>(
      set_up, Switchboard::Options{.listens_on_unix = local_size > 1,
                                   .listens_on_tcp = wants_tcp || local_size < ring.size(),
                                   .unix_lines = Line::kControl + 1});
  std::vector<Link> links = builder.build(*switchboard);
  return {ring, std::move(links), std::move(switchboard)};
}

}  // namespace tutti::detail
