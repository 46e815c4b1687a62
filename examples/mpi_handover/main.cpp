// An MPI program that hands one of its communicators to Tutti, and goes on using MPI itself.
// Run it with: mpirun -np 4 mpi_handover

#include <iostream>
#include <vector>

#include <mpi.h>

#include <tutti/mpi.h>

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);

  const tutti::Communicator group = tutti::init_from_mpi(half);
  std::vector<int> values(1000, rank);
  group.all_reduce(values);
  group.close();  // Before MPI_Finalize.

  int odd_sum = values.back();
  MPI_Bcast(&odd_sum, 1, MPI_INT, 1, MPI_COMM_WORLD);
  if (rank == 0)
    std::cout << "even ranks sum to " << values.back() << ", odd to " << odd_sum << '\n';
  MPI_Comm_free(&half);
  MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  MPI_Abort(MPI_COMM_WORLD, 1);
}
