#include <algorithm>
#include <array>
#include <numeric>

#include <climits>
#include <mpi.h>

#include "bench/collectives/baseline.h"
#include "core/base/fail.h"

namespace tutti::bench {
namespace {

using detail::refuse;

MPI_Datatype mpi_type(DType dtype) {
  // In the order of DType. The 16-bit floats can be moved, but not combined.
  const std::array types = {MPI_UINT16_T, MPI_UINT16_T, MPI_FLOAT,   MPI_DOUBLE,
                            MPI_INT8_T,   MPI_UINT8_T,  MPI_INT32_T, MPI_UINT32_T,
                            MPI_INT64_T,  MPI_UINT64_T, MPI_UINT8_T};
  return types.at(static_cast<int>(dtype));
}

MPI_Op mpi_op(const Case& call) {
  if (!is_reduction(call.kind)) return MPI_OP_NULL;
  if (call.op == Op::Mean || size_of(call.dtype) == 2 || call.dtype == DType::Bool) {
    refuse("MPI has no {} of {}. Choose another, or leave out --baseline.", to_string(call.op),
           to_string(call.dtype));
  }
  const std::array ops = {MPI_SUM,  MPI_OP_NULL, MPI_MIN, MPI_MAX,
                          MPI_PROD, MPI_BAND,    MPI_BOR, MPI_BXOR};
  return ops.at(static_cast<int>(call.op));
}

struct Blocks {
  explicit Blocks(const std::vector<std::size_t>& blocks)
      : counts(blocks.begin(), blocks.end()), starts(blocks.size()) {
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  }
  std::vector<int> counts;
  std::vector<int> starts;
};

struct Place {
  Place() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }
  int rank = 0;
  int size = 1;
};

std::function<void()> call_of(const Case& call, View input, View output) {
  if (call.count > INT_MAX) refuse("MPI takes at most {} elements in a call.", INT_MAX);
  const Place place;
  MPI_Comm all = MPI_COMM_WORLD;
  MPI_Datatype type = mpi_type(call.dtype);
  MPI_Op op = mpi_op(call);
  void* in = input.data();
  void* out = output.data();
  const int root = call.root;
  const int count = static_cast<int>(call.count);
  const int block = count / place.size;
  const Blocks sent(call.input_blocks);
  const Blocks received(call.output_blocks);

  switch (call.kind) {
    case Kind::AllReduce:
      return [=] { MPI_Allreduce(MPI_IN_PLACE, out, count, type, op, all); };
    case Kind::Reduce:
      if (place.rank != root) return [=] { MPI_Reduce(in, nullptr, count, type, op, root, all); };
      return [=] { MPI_Reduce(MPI_IN_PLACE, out, count, type, op, root, all); };
    case Kind::Broadcast:
      return [=] { MPI_Bcast(out, count, type, root, all); };
    case Kind::AllGather:
      return [=] { MPI_Allgather(in, block, type, out, block, type, all); };
    case Kind::AllGatherUneven:
      return [=] {
        MPI_Allgatherv(in, received.counts[place.rank], type, out, received.counts.data(),
                       received.starts.data(), type, all);
      };
    case Kind::Gather:
      return [=] { MPI_Gather(in, block, type, out, block, type, root, all); };
    case Kind::Scatter:
      return [=] { MPI_Scatter(in, block, type, out, block, type, root, all); };
    case Kind::ReduceScatter:
      return [=] { MPI_Reduce_scatter_block(in, out, block, type, op, all); };
    case Kind::AllToAll:
      return [=] { MPI_Alltoall(in, block, type, out, block, type, all); };
    case Kind::AllToAllUneven:
      return [=] {
        MPI_Alltoallv(in, sent.counts.data(), sent.starts.data(), type, out, received.counts.data(),
                      received.starts.data(), type, all);
      };
    case Kind::SendReceive:
      return [=, from = *call.expected[0].source] {
        MPI_Sendrecv(in, count, type, (place.rank + 1) % place.size, 0, out, count, type, from, 0,
                     all, MPI_STATUS_IGNORE);
      };
    case Kind::Barrier:
      break;
  }
  return [=] { MPI_Barrier(all); };
}

class PlainMpi final : public Baseline {
 public:
  std::string name() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
    int length = 0;
    MPI_Get_library_version(version.data(), &length);
    std::string name = version.data();
    name.erase(std::min(name.size(), name.find_first_of(",\n")));
    std::replace(name.begin(), name.end(), '\t', ' ');
    return name;
  }

  BoundCall bind(const Case& call, View input, View output) override {
    return {call_of(call, input, output), [] { MPI_Barrier(MPI_COMM_WORLD); }};
  }
};

}  // namespace

void start_mpi() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
}

void finish_mpi() { MPI_Finalize(); }

std::unique_ptr<Baseline> mpi_baseline(const Communicator& world) {
  auto mpi = std::make_unique<PlainMpi>();
  if (const Place place; place.size != world.size() || place.rank != world.rank()) {
    refuse("--baseline mpi needs a job that the mpirun of {} started.", mpi->name());
  }
  return mpi;
}

}  // namespace tutti::bench
