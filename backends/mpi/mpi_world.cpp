#include "backends/mpi/mpi_world.h"

#include <array>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "backends/mpi/mpi_backend.h"
#include "core/base/fail.h"
#include "core/base/stopwatch.h"
#include "core/comm/live_engines.h"
#include "core/control/control_plane.h"

namespace tutti::detail {
namespace {

constexpr std::chrono::microseconds kPollInterval(200);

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

  std::unique_ptr<Backend> make_backend(const RankMap& rank_map,
                                        const MpiOptions& options) override {
    return std::make_unique<MpiBackend>(communicator_of(rank_map), options);
  }

  bool allows_threads() const override {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
  }

 private:
  static void await(MPI_Request& request, Seconds timeout) {
    int is_done = 0;
    for (Stopwatch waited; waited.elapsed() < timeout;) {
      check_mpi(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
      if (is_done != 0) return;
      std::this_thread::sleep_for(kPollInterval);
    }
    fail(ErrorKind::Startup,
         "not all ranks joined within {:g} s, and MPI cannot say which. See their output, or raise "
         "TUTTI_TIMEOUT.",
         timeout.count());
  }

  MPI_Comm communicator_of(const RankMap& rank_map) const {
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
    return communicator;
  }

  MpiHandle handle_;
  std::string text_;
  int length_ = 0;
  std::vector<int> lengths_;
};

/// Holds each rank at the start of `MPI_Finalize` until all are there.
///
/// A rank whose job has failed ends without finalising. If another has gone on to wait inside
/// `MPI_Finalize`, Open MPI 4's mpirun may crash or hang as it cleans up. It copes with one that
/// waits here.
void put_barrier_before_finalize() {
  const auto barrier = [](MPI_Comm, int, void* attribute, void*) -> int {
    const std::unique_ptr<MpiHandle> all(static_cast<MpiHandle*>(attribute));
    MPI_Request request = MPI_REQUEST_NULL;
    int code = MPI_Ibarrier(all->get(), &request);
    for (int is_done = 0; code == MPI_SUCCESS && is_done == 0;) {
      std::this_thread::sleep_for(kPollInterval);
      code = MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    }
    return code;
  };
  // Finalising begins by deleting the attributes of MPI_COMM_SELF, whoever calls it.
  int key = MPI_KEYVAL_INVALID;
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, barrier, &key, nullptr),
            "MPI_Comm_create_keyval");
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, new MpiHandle(duplicate(MPI_COMM_WORLD))),
            "MPI_Comm_set_attr");
}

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
    // Finalising waits for all ranks, so none may wait for this one.
    ControlPlane::leave_all_jobs();
    if (is_mpi_running() && !has_any_job_failed()) MPI_Finalize();
  });
}

/// Under a launcher that it cannot talk to, MPI gives each process a world of its own.
void require_same_world(int rank, int size) {
  int mpi_rank = 0;
  int mpi_size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &mpi_size);
  if (mpi_rank == rank && mpi_size == size) return;
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view version = text.data();
  fail(ErrorKind::Startup,
       "the launcher started this process as rank {} of {}, but to MPI it is rank {} of {}. The "
       "launcher does not belong to the MPI library in this program ({}). Use that version's "
       "mpirun, or tutti-run.",
       rank, size, mpi_rank, mpi_size, version.substr(0, version.find_first_of(",\n")));
}

}  // namespace

std::string mpi_launcher() {
#ifdef OPEN_MPI
  return "open-mpi";
#else
  return "mpich";
#endif
}

std::shared_ptr<MpiWorld> open_mpi_world(int rank, int size) {
  static std::once_flag once;
  std::call_once(once, [] {
    initialise_mpi();
    if (is_mpi_running()) put_barrier_before_finalize();
  });
  require_running_mpi();
  require_same_world(rank, size);
  return std::make_shared<World>(MPI_COMM_WORLD);
}

std::shared_ptr<MpiWorld> make_mpi_world(MPI_Comm communicator) {
  return std::make_shared<World>(communicator);
}

}  // namespace tutti::detail
