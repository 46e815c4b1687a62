#include "backends/mpi/mpi_backend.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "backends/mpi/mpi_collectives.h"
#include "core/transport/lanes.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kLongestMessage = 256 << 10;

/// Keeps for ever the buffer of a request that MPI may yet carry out.
void abandon(std::vector<std::byte> buffer) {
  static std::mutex mutex;
  static auto* const buffers = new std::vector<std::vector<std::byte>>;
  const std::lock_guard lock(mutex);
  buffers->push_back(std::move(buffer));
}

}  // namespace

MpiBackend::MpiBackend(MPI_Comm owned, const MpiOptions& options)
    : handle_(owned), options_(options) {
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

std::unique_ptr<Operation> MpiBackend::start(const Collective& collective) {
  return start_mpi_collective(handle_.get(), collective, options_);
}

}  // namespace tutti::detail
