#pragma once

#include <memory>
#include <vector>

#include <tutti/backend.h>

#include "backends/mpi/handle.h"
#include "core/transport/transport.h"

namespace tutti::detail {

/// Byte streams over polled point-to-point messages. They pass through buffers of its own, because
/// MPI cannot take back a request: after a failure it would still use the caller's memory.
class MpiBackend : public Backend {
 public:
  explicit MpiBackend(MPI_Comm owned);
  ~MpiBackend() override;

  std::string name() const override { return "mpi"; }
  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override;
  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override;

  MPI_Comm communicator() const { return handle_.get(); }

 private:
  struct Message {
    MPI_Request request = MPI_REQUEST_NULL;
    std::vector<std::byte> bytes;
    std::span<std::byte> rest;  ///< The part that Tutti has yet to be told of.
  };

  static bool is_complete(Message& message);

  MpiHandle handle_;
  std::vector<Message> outgoing_;
  std::vector<Message> incoming_;
};

/// Adds MPI's own collectives, where they keep Tutti's rules.
std::unique_ptr<Transport> make_mpi_transport(const RankMap& rank_map,
                                              std::unique_ptr<MpiBackend> backend,
                                              const TransportTuning& tuning,
                                              std::size_t chunk_limit, bool reproducible);

}  // namespace tutti::detail
