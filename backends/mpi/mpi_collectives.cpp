#include "backends/mpi/mpi_collectives.h"

#include "backends/mpi/handle.h"
#include "core/transport/slices.h"

namespace tutti::detail {
namespace {

using enum CollectiveKind;

/// Left out: min and max, which drop NaN; 16-bit floats, which MPI may lack; and integers, whose
/// narrow types saturate in some vectorised libraries.
bool suits_mpi(const Collective& collective, const MpiOptions& options) {
  if (collective.kind == AllReduce) {
    const DType dtype = collective.output.dtype();
    return !options.reproducible && (dtype == DType::Float32 || dtype == DType::Float64) &&
           collective.op != Op::Min && collective.op != Op::Max;
  }
  const bool fits_one_call = collective.output.size_bytes() <= options.chunk_limit;
  return collective.kind == Broadcast ||
         ((collective.kind == AllGather || collective.kind == AllToAll) && fits_one_call);
}

/// Does all its work in the first `test`.
class BlockingCollective final : public Operation {
 public:
  BlockingCollective(MPI_Comm communicator, const Collective& collective, std::size_t chunk_limit)
      : communicator_(communicator), collective_(collective), chunk_limit_(chunk_limit) {
    MPI_Comm_rank(communicator, &rank_);
    MPI_Comm_size(communicator, &size_);
  }

  bool test() override {
    const auto* input = static_cast<const std::byte*>(collective_.input.data());
    const std::span output(static_cast<std::byte*>(collective_.output.data()),
                           collective_.output.size_bytes());
    const int block = static_cast<int>(output.size() / size_);
    if (collective_.kind == AllGather) {
      copy_bytes(output.data() + rank_ * collective_.input.size_bytes(), input, block);
      check_mpi(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, output.data(), block, MPI_BYTE,
                              communicator_),
                "MPI_Allgather");
    } else if (collective_.kind == AllToAll) {
      check_mpi(MPI_Alltoall(input, block, MPI_BYTE, output.data(), block, MPI_BYTE, communicator_),
                "MPI_Alltoall");
    } else {
      // MPI counts in int.
      for (std::size_t index = 0; index < divide_up(output.size(), chunk_limit_); ++index) {
        run_on_chunk(Extent{0, output.size()}.part(index, chunk_limit_).of(output));
      }
      if (collective_.op == Op::Mean) divide(collective_.output, size_);
    }
    return true;
  }

 private:
  void run_on_chunk(std::span<std::byte> chunk) const {
    const int bytes = static_cast<int>(chunk.size());
    if (collective_.kind == Broadcast) {
      return check_mpi(MPI_Bcast(chunk.data(), bytes, MPI_BYTE, collective_.root, communicator_),
                       "MPI_Bcast");
    }
    const DType dtype = collective_.output.dtype();
    check_mpi(MPI_Allreduce(MPI_IN_PLACE, chunk.data(), bytes / static_cast<int>(size_of(dtype)),
                            dtype == DType::Float32 ? MPI_FLOAT : MPI_DOUBLE,
                            collective_.op == Op::Product ? MPI_PROD : MPI_SUM, communicator_),
              "MPI_Allreduce");
  }

  MPI_Comm communicator_;
  Collective collective_;
  std::size_t chunk_limit_;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace

/// MPI's blocking calls are much faster than its polled ones, which cannot be cancelled either.
/// They match only each other, and are safe to enter only if every rank is known to stay in this
/// call.
std::unique_ptr<Operation> start_mpi_collective(MPI_Comm communicator, const Collective& collective,
                                                const MpiOptions& options) {
  if (!collective.may_block || !suits_mpi(collective, options)) return nullptr;
  return std::make_unique<BlockingCollective>(communicator, collective, options.chunk_limit);
}

}  // namespace tutti::detail
