// With an argument, rank 1 leaves early and finalises MPI, while the others fail and do not.
#include <unistd.h>

#include <cstdio>

#include <mpi.h>

#include <tutti/comm.h>

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  // Attributes are deleted newest first, so this one comes after Tutti's.
  const auto tell = [](MPI_Comm, int, void*, void*) -> int {
    std::fputs("MPI_Finalize goes on\n", stderr);
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, tell, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  {
    const tutti::Communicator world = tutti::init({.backend = "mpi"});
    if (world.size() != 3) return 2;
    if (argc > 1 && world.rank() != 1) world.barrier();
  }
  MPI_Finalize();
  return 0;
} catch (const tutti::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  sleep(1);  // Time for rank 1 to go as far as it will.
  return 1;
}
