// Finding out from the environment who started this process, and as which rank.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <tutti/options.h>

namespace tutti::detail {

enum class Meeting {
  Alone,
  /// Rank 0 listens at the master address.
  Master,
  /// torchrun's agent listens there; rank 0 leaves word with it.
  TorchStore,
  /// One host, and no master address needed: a Unix socket named for the job.
  LocalSocket,
  /// Several hosts under the linked MPI library's own launcher.
  Mpi,
  /// The program's own all-gather.
  Callback,
};

struct Launch {
  /// As in `JobInfo::launcher`.
  std::string launcher = "none";
  int rank = 0;
  int size = 1;
  Meeting meeting = Meeting::Alone;
  /// Tells this job and attempt from others that may use the same address.
  std::string job_id = {};
  /// Neither is set if the launcher does not say.
  bool is_one_host = false;
  bool has_several_nodes = false;
  /// Whether the launcher may have started no other rank, whatever its variables say.
  bool is_doubtful = false;
  bool can_use_mpi = false;
  std::string master_address = {};
  int master_port = 0;
  /// Instead of `master_port`: a number of this job's own, from which all ranks work out the port.
  std::optional<std::uint64_t> port_seed = {};
  /// `LOCAL_RANK` and `LOCAL_WORLD_SIZE`, which know of containers that share a machine's GPUs.
  std::optional<int> local_rank = {};
  std::optional<int> local_size = {};
  /// In an elastic job, whose `rank` and `size` are those of one generation: the size that it was
  /// started for, and what picks this process's GPU in place of its local rank.
  int full_size = 0;
  int generation = 0;
  std::optional<int> gpu_slot = {};
};

/// `mpi_launcher` is the launcher that belongs to the linked MPI library, or empty.
Launch detect_launch(const InitOptions& options, const std::string& mpi_launcher);

}  // namespace tutti::detail
