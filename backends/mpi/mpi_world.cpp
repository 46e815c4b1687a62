#include "backends/mpi/mpi_world.h"

#include <cstdlib>
#include <mutex>
#include <thread>

#include <tutti/mpi.h>

#include "backends/mpi/mpi_backend.h"
#include "backends/startup/start.h"
#include "core/base/fail.h"
#include "core/base/stopwatch.h"
#include "core/comm/live_engines.h"
#include "core/control/control_plane.h"

namespace tutti {
namespace detail {
namespace {

MPI_Comm duplicate(MPI_Comm communicator) {
  MPI_Comm copy = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(communicator, &copy), "MPI_Comm_dup");
  return copy;
}

class World : public MpiWorld {
 public:
  explicit World(MPI_Comm communicator) : handle_(duplicate(communicator)) {}

  std::vector<std::string> all_gather(const std::string& mine, Seconds timeout) override {
    int size = 0;
    MPI_Comm_size(handle_.get(), &size);
    // Members, since a request that has timed out goes on using them.
    text_ = mine;
    length_ = static_cast<int>(mine.size());
    lengths_.resize(size);
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(
        MPI_Iallgather(&length_, 1, MPI_INT, lengths_.data(), 1, MPI_INT, handle_.get(), &request),
        "MPI_Iallgather");
    await(request, timeout);

    std::vector<int> offsets(size + 1);
    for (int rank = 0; rank < size; ++rank) offsets[rank + 1] = offsets[rank] + lengths_[rank];
    std::string joined(offsets.back(), '\0');
    check_mpi(MPI_Allgatherv(text_.data(), length_, MPI_BYTE, joined.data(), lengths_.data(),
                             offsets.data(), MPI_BYTE, handle_.get()),
              "MPI_Allgatherv");
    std::vector<std::string> all(size);
    for (int rank = 0; rank < size; ++rank)
      all[rank] = joined.substr(offsets[rank], lengths_[rank]);
    return all;
  }

  std::unique_ptr<Backend> make_backend(const RankMap& rank_map) override {
    return backend_for(rank_map);
  }

  std::unique_ptr<Transport> make_transport(const RankMap& rank_map, std::size_t chunk_limit,
                                            bool reproducible) override {
    const TransportTuning tuning{.small_bytes = 16 << 10, .driving = driving()};
    return make_mpi_transport(rank_map, backend_for(rank_map), tuning.limited_to(chunk_limit),
                              chunk_limit, reproducible);
  }

  Driving driving() const override {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE ? Driving::ByThread : Driving::ByOwnCaller;
  }

 private:
  static void await(MPI_Request& request, Seconds timeout) {
    int is_done = 0;
    for (Stopwatch waited; waited.elapsed() < timeout;) {
      check_mpi(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
      if (is_done != 0) return;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    fail(ErrorKind::Startup,
         "not all ranks joined within {:g} s, and MPI cannot say which. See their output, or raise "
         "TUTTI_TIMEOUT.",
         timeout.count());
  }

  std::unique_ptr<MpiBackend> backend_for(const RankMap& rank_map) {
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    MPI_Comm_group(handle_.get(), &all);
    MPI_Group_incl(all, rank_map.size(), rank_map.members.data(), &members);
    MPI_Comm communicator = MPI_COMM_NULL;
    const int tag = static_cast<int>(rank_map.id % 32768);  // The least that MPI must allow.
    const int code = MPI_Comm_create_group(handle_.get(), members, tag, &communicator);
    MPI_Group_free(&members);
    MPI_Group_free(&all);
    check_mpi(code, "MPI_Comm_create_group");
    return std::make_unique<MpiBackend>(communicator);
  }

  MpiHandle handle_;
  std::string text_;
  int length_ = 0;
  std::vector<int> lengths_;
};

void initialise_mpi() {
  int has_started = 0;
  MPI_Initialized(&has_started);
  if (has_started != 0) return;
  int level = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
  static const ProcessMark process;
  std::atexit([] {
    if (process.is_inherited()) return;
    halt_all_engines();
    ControlPlane::leave_all_jobs();  // Finalising waits for all ranks, so none may wait for this
                                     // one.
    if (is_mpi_running() && !has_any_job_failed()) MPI_Finalize();
  });
}

void require_running_mpi() {
  if (!is_mpi_running())
    fail(ErrorKind::InvalidState,
         "MPI is not running. Start Tutti between MPI_Init and MPI_Finalize.");
}

}  // namespace

std::string mpi_launcher() {
#ifdef OPEN_MPI
  return "open-mpi";
#else
  return "mpich";
#endif
}

std::shared_ptr<MpiWorld> open_mpi_world() {
  static std::once_flag once;
  std::call_once(once, initialise_mpi);
  require_running_mpi();
  return std::make_shared<World>(MPI_COMM_WORLD);
}

}  // namespace detail

Communicator init_from_mpi(MPI_Comm communicator, const InitOptions& options) {
  detail::require_running_mpi();
  if (communicator == MPI_COMM_NULL)
    detail::refuse("the communicator is MPI_COMM_NULL. Only its members may call init_from_mpi.");
  detail::Launch launch{.launcher = "mpi", .meeting = detail::Meeting::Mpi, .can_use_mpi = true};
  MPI_Comm_rank(communicator, &launch.rank);
  MPI_Comm_size(communicator, &launch.size);
  return detail::start_job(launch, options, std::make_shared<detail::World>(communicator));
}

}  // namespace tutti
