#pragma once

#include <memory>
#include <vector>

#include <tutti/backend.h>

#include "backends/mpi/handle.h"
#include "backends/mpi/mpi_world.h"

namespace tutti::detail {

/// Byte streams over polled point-to-point messages. They pass through buffers of its own, because
/// MPI cannot take back a request: after a failure it would still use the caller's memory.
class MpiBackend : public Backend {
 public:
  MpiBackend(MPI_Comm owned, const MpiOptions& options);
  ~MpiBackend() override;

  std::string name() const override { return "mpi"; }
  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override;
  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override;
  std::unique_ptr<Operation> start(const Collective& collective) override;

 private:
  struct Message {
    MPI_Request request = MPI_REQUEST_NULL;
    std::vector<std::byte> bytes;
    std::span<std::byte> rest;  ///< The part that Tutti has yet to be told of.
  };

  static bool is_complete(Message& message);

  MpiHandle handle_;
  MpiOptions options_;
  std::vector<Message> outgoing_;
  std::vector<Message> incoming_;
};

}  // namespace tutti::detail
