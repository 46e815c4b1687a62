// An MPI program that hands each half of its ranks to Tutti, and goes on using MPI itself.
#include <cstdio>
#include <filesystem>
#include <vector>

#include <tutti/mpi.h>

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);

  const tutti::Communicator group = tutti::init_from_mpi(half);
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto threads_before = threads();
  std::vector<int> values(100'000, rank);
  group.all_reduce_async(values).wait();
  int total = 0;
  MPI_Allreduce(&values.back(), &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  std::printf("rank %d is %d of %d, %s, total %d, %td new threads\n", rank, group.rank(),
              group.size(), group.backend().c_str(), total, threads() - threads_before);
  MPI_Comm_free(&half);
  MPI_Finalize();  // Before the communicator's destructor, as is easily done.
  return 0;
} catch (const tutti::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
