#pragma once

#include <memory>

#include "backends/bootstrap/topology.h"
#include "backends/mpi/mpi_world.h"
#include "backends/startup/gpu_plan.h"
#include "core/comm/job.h"

namespace tutti::detail {

class ShmTransport;

/// Chooses and sets up the backend of each group of a job. All ranks choose alike.
class Connector {
 public:
  /// Throws if the job cannot have the backend that `settings` name.
  Connector(const Launch& launch, const InitOptions& options, Settings settings,
            const Topology& topology, GpuPlan gpus, std::shared_ptr<MpiWorld> mpi);

  Connection operator()(Job& job, const RankMap& rank_map);

 private:
  Connection connect_host_memory(const SetUp& set_up);
  Connection connect_automatically(const SetUp& set_up);
  Connection connect_network(const SetUp& set_up);
  Connection connect_two_levels(const SetUp& set_up, std::unique_ptr<ShmTransport> local);
  Connection connect_outside_backend(const SetUp& set_up);
  Connection connect_over(const SetUp& set_up, std::unique_ptr<Backend> backend,
                          const TransportTuning& tuning) const;
  std::unique_ptr<ShmTransport> make_shm(const SetUp& set_up) const;
  std::unique_ptr<Backend> make_mpi_backend(const SetUp& set_up) const;
  Driving network_driving() const;
  TransportTuning network_tuning() const;

  Settings settings_;
  Network network_;
  bool is_host_crowded_;
  GpuPlan gpus_;
  BackendFactory factory_;
  bool uses_mpi_ = false;
  std::shared_ptr<MpiWorld> mpi_;
};

}  // namespace tutti::detail
