#include "backends/startup/connector.h"

#include <algorithm>
#include <array>
#include <set>

#include "backends/hierarchical/two_level.h"
#include "backends/shm/shm_transport.h"
#include "backends/tcp/tcp_backend.h"
#include "core/base/fail.h"
#include "core/base/log.h"

namespace tutti::detail {
namespace {

constexpr std::array<std::string_view, 6> kBuiltIn = {"auto", "gloo", "shm", "tcp", "mpi", "nccl"};

void check_backend(const std::string& name, const Launch& launch, int hosts) {
  if (std::find(kBuiltIn.begin(), kBuiltIn.end(), name) == kBuiltIn.end()) {
    refuse("there is no backend \"{}\". Choose auto, shm, tcp, mpi or nccl.", name);
  }
  if (name == "shm" && hosts > 1) {
    fail(ErrorKind::Unavailable,
         "the shm backend needs one host and one user, but the job has {} hosts. Choose auto.",
         hosts);
  }
  if (name == "mpi" && mpi_launcher().empty()) {
    fail(ErrorKind::Unavailable,
         "this build of Tutti has no MPI. Choose the backend auto, or build with "
         "-DTUTTI_WITH_MPI=ON.");
  }
  if (name == "mpi" && launch.size > 1 && !launch.can_use_mpi) {
    fail(ErrorKind::Unavailable,
         "the mpi backend needs the mpirun of {} or `srun --mpi=pmix`, but the launcher is "
         "\"{}\". Choose the backend auto.",
         mpi_launcher(), launch.launcher);
  }
}

int count_hosts(const SetUp& set_up) {
  std::set<int> hosts;
  for (int rank = 0; rank < set_up.rank_map.size(); ++rank) hosts.insert(set_up.host_of(rank));
  return static_cast<int>(hosts.size());
}

Connection in_shared_memory(std::unique_ptr<Transport> transport) {
  return {.backend = "shm", .transport = std::move(transport), .prefers_fused_updates = true};
}

}  // namespace

Connector::Connector(const Launch& launch, const InitOptions& options, Settings settings,
                     const Topology& topology, GpuPlan gpus, std::shared_ptr<MpiWorld> mpi)
    : settings_(std::move(settings)),
      network_(topology.network),
      is_host_crowded_(topology.is_host_crowded),
      gpus_(std::move(gpus)),
      mpi_(std::move(mpi)) {
  const std::string& name = settings_.backend;
  if (const auto outside = options.backends.find(name); outside != options.backends.end()) {
    factory_ = outside->second;
    if (!factory_) refuse("the factory of the backend \"{}\" is empty.", name);
    return;
  }
  check_backend(name, launch, topology.info.hosts);
  const bool may_choose_mpi = launch.meeting == Meeting::Mpi && !settings_.encrypt;
  uses_mpi_ = name == "mpi" || (name != "tcp" && may_choose_mpi && topology.info.hosts > 1);
}

Connection Connector::operator()(Job& job, const RankMap& rank_map) {
  const auto check = [&job] { job.control().failure().check(); };
  Connection connection = connect_host_memory(
      {network_, rank_map, job.all_gather_in(rank_map), check, settings_.timeout, &job.control()});
  gpus_.complete(connection, job, rank_map);
  return connection;
}

Connection Connector::connect_host_memory(const SetUp& set_up) {
  if (factory_) return connect_outside_backend(set_up);
  const std::string& name = settings_.backend;
  const bool names_network = name == "tcp" || name == "mpi";
  if (set_up.rank_map.size() == 1) {
    return {names_network ? name : "shm",
            std::make_unique<Transport>(set_up.rank_map, nullptr, TransportTuning{})};
  }
  // The whole job connects first, so this never runs on only some of its ranks.
  if (uses_mpi_ && !mpi_) mpi_ = open_mpi_world(set_up.rank_map.rank, set_up.rank_map.size());
  if (name == "shm") return in_shared_memory(make_shm(set_up));
  return names_network ? connect_network(set_up) : connect_automatically(set_up);
}

Connection Connector::connect_automatically(const SetUp& set_up) {
  const int hosts = count_hosts(set_up);
  if (hosts == set_up.rank_map.size()) return connect_network(set_up);
  std::unique_ptr<ShmTransport> local;
  try {
    local = make_shm(set_up);
  } catch (const NoSharedMemory& error) {
    if (set_up.rank_map.rank == 0) {
      log(LogLevel::Warning,
          fmt::format("{}. All ranks use {} instead.", cause_of(error), uses_mpi_ ? "mpi" : "tcp"));
    }
    return connect_network(set_up);
  }
  if (hosts == 1) return in_shared_memory(std::move(local));
  return connect_two_levels(set_up, std::move(local));
}

Driving Connector::network_driving() const {
  return uses_mpi_ && !mpi_->allows_threads() ? Driving::ByOwnCaller : Driving::ByThread;
}

TransportTuning Connector::network_tuning() const {
  // Between machines, long parts hide the latency. On loopback, short ones stay in the cache.
  const TransportTuning tuning{
      .chunk_bytes = std::size_t{network_.is_loopback ? 256U : 1024U} << 10,
      .driving = network_driving()};
  return tuning.limited_to(settings_.chunk_limit);
}

std::unique_ptr<ShmTransport> Connector::make_shm(const SetUp& set_up) const {
  return ShmTransport::create(set_up, settings_.chunk_limit, is_host_crowded_);
}

std::unique_ptr<Backend> Connector::make_mpi_backend(const SetUp& set_up) const {
  return mpi_->make_backend(set_up.rank_map, {settings_.chunk_limit, settings_.reproducible});
}

Connection Connector::connect_network(const SetUp& set_up) {
  if (!uses_mpi_) {
    std::unique_ptr<InterruptibleBackend> tcp = make_tcp_backend(set_up);
    Connection connection{.backend = "tcp", .transport = {}, .interruptible = tcp.get()};
    connection.transport =
        std::make_unique<Transport>(set_up.rank_map, std::move(tcp), network_tuning());
    return connection;
  }
  const TransportTuning tuning{.small_bytes = 16 << 10, .driving = network_driving()};
  return connect_over(set_up, make_mpi_backend(set_up), tuning);
}

Connection Connector::connect_two_levels(const SetUp& set_up, std::unique_ptr<ShmTransport> local) {
  const auto is_remote = [&](int peer) { return !set_up.is_on_my_host(peer); };
  std::unique_ptr<Backend> network =
      uses_mpi_ ? make_mpi_backend(set_up) : make_tcp_backend(set_up, is_remote);
  std::unique_ptr<Transport> transport = make_two_level_transport(
      set_up, std::move(local), std::move(network), network_tuning(), settings_.reproducible);
  return {.backend = transport->backend().name(),
          .transport = std::move(transport),
          .sums_in_tree_order = settings_.reproducible};
}

Connection Connector::connect_outside_backend(const SetUp& set_up) {
  const RankMap& rank_map = set_up.rank_map;
  std::unique_ptr<Backend> backend =
      factory_({rank_map.rank, rank_map.size(), settings_.reproducible, set_up.all_gather});
  if (!backend) refuse("the factory of the backend \"{}\" returned null.", settings_.backend);
  return connect_over(set_up, std::move(backend), {});
}

/// For a backend that may run collectives itself, and so sum in an order of its own.
Connection Connector::connect_over(const SetUp& set_up, std::unique_ptr<Backend> backend,
                                   const TransportTuning& tuning) const {
  return {.backend = backend->name(),
          .transport = std::make_unique<Transport>(set_up.rank_map, std::move(backend),
                                                   tuning.limited_to(settings_.chunk_limit)),
          .sums_in_tree_order = settings_.reproducible};
}

}  // namespace tutti::detail
