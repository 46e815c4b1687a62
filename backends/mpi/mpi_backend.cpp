#include "backends/mpi/mpi_backend.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "core/transport/lanes.h"
#include "core/transport/slices.h"

namespace tutti::detail {
namespace {

using enum CollectiveKind;

constexpr std::size_t kLongestMessage = 256 << 10;

/// Keeps for ever the buffer of a request that MPI may yet carry out.
void abandon(std::vector<std::byte> buffer) {
  static std::mutex mutex;
  static auto* const buffers = new std::vector<std::vector<std::byte>>;
  const std::lock_guard lock(mutex);
  buffers->push_back(std::move(buffer));
}

class MpiTransport : public Transport {
 public:
  MpiTransport(const RankMap& rank_map, std::unique_ptr<MpiBackend> backend,
               const TransportTuning& tuning, std::size_t chunk_limit, bool reproducible)
      : Transport(rank_map, std::move(backend), tuning),
        communicator_(static_cast<MpiBackend&>(this->backend()).communicator()),
        chunk_limit_(chunk_limit),
        reproducible_(reproducible) {}

 private:
  /// MPI's blocking calls are much faster than its polled ones. They are safe to enter only if
  /// every rank is known to stay in this call, and they match only each other.
  Task transfer(const Call& call) override {
    const auto blocks = [](const CallHeader* header) { return header->is_blocking != 0; };
    if (!is_native(call) || !std::all_of(headers_.begin(), headers_.end(), blocks))
      return Transport::transfer(call);
    return run_native(call);
  }

  /// Left out: min and max, which drop NaN; 16-bit floats, which MPI may lack; and integers, whose
  /// narrow types saturate in some vectorised libraries.
  bool is_native(const Call& call) const {
    if (call.kind == AllReduce) {
      return !reproducible_ && (call.dtype == DType::Float32 || call.dtype == DType::Float64) &&
             call.op != Op::Min && call.op != Op::Max;
    }
    const bool fits_one_call = call.output.size_bytes() <= chunk_limit_;
    return call.kind == Broadcast ||
           ((call.kind == AllGather || call.kind == AllToAll) && fits_one_call);
  }

  Task run_native(const Call& call) {
    const std::span<std::byte> output = call.output_bytes();
    const int block = static_cast<int>(output.size() / rank_map().size());
    if (call.kind == AllGather) {
      copy_bytes(output.data() + rank_map().rank * call.input.size_bytes(),
                 call.input_bytes().data(), block);
      check_mpi(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, output.data(), block, MPI_BYTE,
                              communicator_),
                "MPI_Allgather");
    } else if (call.kind == AllToAll) {
      check_mpi(MPI_Alltoall(call.input.data(), block, MPI_BYTE, output.data(), block, MPI_BYTE,
                             communicator_),
                "MPI_Alltoall");
    } else {
      // MPI counts in int.
      for (std::size_t index = 0; index < divide_up(output.size(), chunk_limit_); ++index) {
        run_on_chunk(call, Extent{0, output.size()}.part(index, chunk_limit_).of(output));
      }
      if (call.op == Op::Mean) divide(call.output, call.divisor);
    }
    co_return;
  }

  void run_on_chunk(const Call& call, std::span<std::byte> chunk) {
    const int bytes = static_cast<int>(chunk.size());
    if (call.kind == Broadcast) {
      return check_mpi(MPI_Bcast(chunk.data(), bytes, MPI_BYTE, call.root, communicator_),
                       "MPI_Bcast");
    }
    check_mpi(
        MPI_Allreduce(MPI_IN_PLACE, chunk.data(), bytes / static_cast<int>(size_of(call.dtype)),
                      call.dtype == DType::Float32 ? MPI_FLOAT : MPI_DOUBLE,
                      call.op == Op::Product ? MPI_PROD : MPI_SUM, communicator_),
        "MPI_Allreduce");
  }

  MPI_Comm communicator_;
  std::size_t chunk_limit_;
  bool reproducible_;
};

}  // namespace

MpiBackend::MpiBackend(MPI_Comm owned) : handle_(owned) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(owned, &rank);
  MPI_Comm_size(owned, &size);
  outgoing_.resize(size * kLanes);
  incoming_.resize(size * kLanes);
  // MPI connects on first use, and may report a send as done while it still has to connect.
  for (int step = 1; step < size; ++step) {
    check_mpi(MPI_Sendrecv(nullptr, 0, MPI_BYTE, (rank + step) % size, kLanes, nullptr, 0, MPI_BYTE,
                           (rank + size - step) % size, kLanes, owned, MPI_STATUS_IGNORE),
              "MPI_Sendrecv");
  }
}

MpiBackend::~MpiBackend() {
  for (std::vector<Message>* messages : {&outgoing_, &incoming_}) {
    for (Message& message : *messages) {
      if (message.request != MPI_REQUEST_NULL) abandon(std::move(message.bytes));
    }
  }
}

bool MpiBackend::is_complete(Message& message) {
  int is_done = 1;
  if (message.request != MPI_REQUEST_NULL)
    check_mpi(MPI_Test(&message.request, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
  return is_done != 0;
}

/// Bytes count as taken only when MPI is done with them, since it moves nothing between calls.
std::size_t MpiBackend::send(int peer, Lane lane, std::span<const std::byte> bytes) {
  const int tag = static_cast<int>(lane);
  Message& message = outgoing_[stream_index(peer, lane)];
  if (message.rest.empty()) {
    const std::span<const std::byte> piece = bytes.first(std::min(bytes.size(), kLongestMessage));
    message.bytes.assign(piece.begin(), piece.end());
    message.rest = message.bytes;
    check_mpi(MPI_Isend(message.rest.data(), static_cast<int>(piece.size()), MPI_BYTE, peer, tag,
                        handle_.get(), &message.request),
              "MPI_Isend");
  }
  return is_complete(message) ? std::exchange(message.rest, {}).size() : 0;
}

std::size_t MpiBackend::receive(int peer, Lane lane, std::span<std::byte> bytes) {
  const int tag = static_cast<int>(lane);
  Message& message = incoming_[stream_index(peer, lane)];
  if (message.rest.empty()) {
    int has_arrived = 0;
    MPI_Message match{};
    MPI_Status status{};
    check_mpi(MPI_Improbe(peer, tag, handle_.get(), &has_arrived, &match, &status), "MPI_Improbe");
    if (has_arrived == 0) return 0;
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    message.bytes.resize(std::max<std::size_t>(message.bytes.size(), size));
    message.rest = std::span(message.bytes).first(size);
    check_mpi(MPI_Imrecv(message.rest.data(), size, MPI_BYTE, &match, &message.request),
              "MPI_Imrecv");
  }
  if (!is_complete(message)) return 0;
  const std::size_t size = std::min(bytes.size(), message.rest.size());
  std::memcpy(bytes.data(), message.rest.data(), size);
  message.rest = message.rest.subspan(size);
  return size;
}

std::unique_ptr<Transport> make_mpi_transport(const RankMap& rank_map,
                                              std::unique_ptr<MpiBackend> backend,
                                              const TransportTuning& tuning,
                                              std::size_t chunk_limit, bool reproducible) {
  return std::make_unique<MpiTransport>(rank_map, std::move(backend), tuning, chunk_limit,
                                        reproducible);
}

}  // namespace tutti::detail
