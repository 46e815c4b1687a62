#include <tutti/comm.h>

#include "backends/bootstrap/rendezvous.h"
#include "backends/bootstrap/topology.h"
#include "backends/startup/connector.h"
#include "backends/startup/start.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/base/threads.h"
#include "core/comm/group.h"

namespace tutti {
namespace detail {
namespace {

Bootstrap meet(const Launch& launch, const InitOptions& options, const Settings& settings,
               std::shared_ptr<MpiWorld>& mpi) {
  switch (launch.meeting) {
    case Meeting::Alone:
      return {[](const std::string& mine) { return std::vector{mine}; }};
    case Meeting::Callback:
      return {options.all_gather};
    case Meeting::Mpi:
      if (!mpi) mpi = open_mpi_world();
      return {[mpi, timeout = settings.timeout](const std::string& mine) {
        return mpi->all_gather(mine, timeout);
      }};
    default:
      return meet_at_rendezvous(launch, settings);
  }
}

}  // namespace

Communicator start_job(const Launch& launch, const InitOptions& options,
                       std::shared_ptr<MpiWorld> mpi) {
  reserve_standard_descriptors();
  const Settings settings(options);
  RankMap rank_map{0, launch.rank, all_ranks(launch.size)};

  Bootstrap bootstrap = meet(launch, options, settings, mpi);
  Topology topology = discover_topology(launch, settings, bootstrap);
  const GpuPlan gpus(settings, options, launch.rank, topology.info, bootstrap.all_gather);
  const Connector connector(launch, options, settings, topology, gpus, std::move(mpi));
  const SetUp set_up{topology.network, rank_map, bootstrap.all_gather, bootstrap.check,
                     settings.timeout};
  std::vector<Link> links = connect_mesh(set_up, {.prefers_unix = true});
  bootstrap.all_gather(
      {});  // Until all are connected, only the bootstrap can tell that one has died.

  set_core_share(topology.core_share);
  auto job = std::make_shared<Job>(
      JobSettings{topology.info, settings.timeout, topology.core_share == 0, connector},
      launch.rank, std::move(links), topology.heartbeat_timeout);
  Communicator world = Access::communicator(Group::create(std::move(job), std::move(rank_map)));
  if (world.is_main()) {
    log(LogLevel::Info, fmt::format("{} ranks on {} hosts, backend {}, launcher {}", launch.size,
                                    topology.info.hosts, world.backend(), launch.launcher));
  }
  return world;
}

}  // namespace detail

Communicator init(const InitOptions& options) {
  try {
    return detail::start_job(detail::detect_launch(options, detail::mpi_launcher()), options);
  } catch (const Error& error) {
    if (!options.continue_alone) throw;
    detail::log(LogLevel::Warning,
                "carrying on alone, since the job did not start: " + detail::cause_of(error));
    InitOptions alone = options;
    alone.backend = "auto";
    return detail::start_job({}, alone);
  }
}

}  // namespace tutti
