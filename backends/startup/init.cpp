#include <tutti/comm.h>

#include "backends/bootstrap/rendezvous.h"
#include "backends/bootstrap/topology.h"
#include "backends/net/open_files.h"
#include "backends/startup/connector.h"
#include "backends/startup/start.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/base/threads.h"
#include "core/comm/group.h"
#include "core/training/random_rank.h"
#include "core/transport/lanes.h"

namespace tutti {
namespace detail {
namespace {

/// Before any waiting. Every rank makes room for as many as the busiest is sure to need, so that
/// none waits for one that has refused the job.
void make_room_for_sockets(const Launch& launch, const Settings& settings) {
  if (launch.size == 1) return;
  const bool has_server =
      settings.encrypt || (launch.meeting != Meeting::Mpi && launch.meeting != Meeting::Callback);
  // The control links and the listeners, and beside them first the bootstrap server's links and
  // then the data links. A large job opens those only as it needs them.
  const bool has_all_data_links =
      settings.backend == "tcp" && launch.size <= Ring::kLargestComplete;
  const std::size_t per_peer = has_all_data_links ? kLanes : has_server ? 1 : 0;
  make_room_for_files(Ring::most_neighbours(launch.size) + 2 + per_peer * (launch.size - 1),
                      fmt::format("each process in a job of {} ranks", launch.size));
}

Bootstrap meet(const Launch& launch, const InitOptions& options, const Settings& settings,
               std::shared_ptr<MpiWorld>& mpi) {
  const auto through = [&](const AllGather& all_gather) {
    return settings.encrypt && launch.size > 1 ? meet_under_tls(launch, settings, all_gather)
                                               : Bootstrap{all_gather};
  };
  switch (launch.meeting) {
    case Meeting::Alone:
      return {[](const std::string& mine) { return std::vector{mine}; }};
    case Meeting::Callback:
      return through(options.all_gather);
    case Meeting::Mpi:
      if (!mpi) mpi = open_mpi_world(launch.rank, launch.size);
      return through([mpi, timeout = settings.timeout](const std::string& mine) {
        return mpi->all_gather(mine, timeout);
      });
    default:
      return meet_at_rendezvous(launch, settings);
  }
}

}  // namespace

Communicator start_job(const Launch& launch, const InitOptions& options,
                       std::shared_ptr<MpiWorld> mpi) {
  reserve_standard_descriptors();
  const Settings settings(options);
  make_room_for_sockets(launch, settings);
  if (settings.min_ranks > 0 && launch.size > 1) return join_elastic_job(launch, options, settings);
  Bootstrap bootstrap = meet(launch, options, settings, mpi);
  return connect_job(launch, options, settings, std::move(bootstrap), std::move(mpi));
}

Communicator connect_job(const Launch& launch, const InitOptions& options, const Settings& settings,
                         Bootstrap bootstrap, std::shared_ptr<MpiWorld> mpi) {
  RankMap rank_map{0, launch.rank, all_ranks(launch.size)};
  Topology topology = discover_topology(launch, settings, bootstrap);
  const GpuPlan gpus(settings, options, launch, topology.info, bootstrap.all_gather);
  const Connector connector(launch, options, settings, topology, gpus, std::move(mpi));
  Wiring wiring = connect_control_links(
      {topology.network, rank_map, bootstrap.all_gather, bootstrap.check, settings.timeout},
      settings.backend == "tcp");
  // Until all are connected, only the bootstrap can tell that one has died.
  bootstrap.all_gather({});
  bootstrap = {};

  set_core_share(topology.core_share);
  set_noise_rank(launch.rank);
  auto job = std::make_shared<Job>(
      JobSettings{topology.info, settings.timeout, topology.core_share == 0, connector},
      std::move(wiring), topology.heartbeat_timeout);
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
    alone.encrypt = false;  // It sends nothing.
    return detail::start_job({}, alone);
  }
}

}  // namespace tutti
