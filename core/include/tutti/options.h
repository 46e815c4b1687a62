// Options of a call and of a job. Fields are only ever appended: set them by name.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tutti {

/// Any `std::chrono` duration converts to this.
using Seconds = std::chrono::duration<double>;

/// Where a call was made, for error messages. `file` must live as long as the program.
struct CallSite {
  const char* file;
  int line;

  constexpr CallSite(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}
};

/// The last argument of every call between ranks.
struct CallOptions {
  /// The `cudaStream_t` against which a call on GPU memory is ordered. Null: the default stream.
  void* stream = nullptr;
  /// Must be equal on all ranks. Tells apart calls that would otherwise look alike.
  std::uint64_t tag = 0;
  /// How long to wait for a live rank. Infinity waits for ever, and without a warning.
  std::optional<Seconds> timeout = {};
  /// Where the call was made. The compiler fills it in.
  CallSite site = {};
  /// For a receive into CPU memory: it takes the earliest message that has its `tag`, and may
  /// finish before earlier receives. Messages that it passes over are kept in memory.
  bool select_by_tag = false;
  /// A thread advances this async call while its caller is elsewhere. Over a network one does so
  /// anyway. In shared memory it takes processor time from the caller.
  bool background = false;
  /// A sum or mean of 16-bit floats may be rounded to that type at every step, which lets NCCL do
  /// it. Must be equal on all ranks. A reproducible job ignores it.
  bool lossy = false;
};

/// Gives every rank's `mine`, in rank order. Blocks until all ranks have called it.
using AllGather = std::function<std::vector<std::string>(const std::string& mine)>;

class Backend;
struct BackendContext;
/// Makes this rank's end of a backend, once for each group. See <tutti/backend.h>.
using BackendFactory = std::function<std::unique_ptr<Backend>(const BackendContext&)>;

/// Options of `init` and `spawn`. What is left unset comes from the variable named beside it, or
/// from the launcher.
struct InitOptions {
  /// "auto", "shm", "tcp", "mpi", "nccl" or a key of `backends`. `TUTTI_BACKEND`
  std::string backend = {};
  /// How long to wait for a live rank, at start-up or in a call: 600 s. `TUTTI_TIMEOUT`
  std::optional<Seconds> timeout = {};
  /// The silence after which a rank counts as lost: 30 s. `TUTTI_HEARTBEAT_TIMEOUT`
  std::optional<Seconds> heartbeat_timeout = {};
  /// Sum in the same order on every backend, as elastic jobs do by default. `TUTTI_REPRODUCIBLE`
  std::optional<bool> reproducible = {};

  /// Set both, or neither. `RANK`, `WORLD_SIZE`
  std::optional<int> rank = {};
  std::optional<int> size = {};
  /// Where rank 0 listens at start-up: localhost, 29500. `MASTER_ADDR`, `MASTER_PORT`
  std::string master_address = {};
  std::optional<int> master_port = {};
  /// The secret that ranks prove to each other. `TUTTI_TOKEN`
  std::string token = {};
  /// The network interface between hosts, such as "eth0". `TUTTI_INTERFACE`
  std::string network_interface = {};
  /// Starts the job through the program's own channel instead. Needs `rank` and `size`.
  AllGather all_gather = {};
  /// If the job cannot start, warn and carry on as its only rank.
  bool continue_alone = false;

  /// On NCCL, comparing the ranks' calls takes an exchange of its own. False saves it,
  /// and leaves calls that disagree to that library.
  bool check_calls = true;
  /// The index of this rank's GPU. By default, its local rank modulo the number of GPUs.
  std::optional<int> gpu = {};
  /// Backends from outside the library, by name.
  std::map<std::string, BackendFactory> backends = {};
  /// "FIRST-LAST": the only TCP ports, beside the master port, on which ranks listen. `TUTTI_PORTS`
  std::string ports = {};
  /// Put all traffic between hosts under TLS. Needs a token of 32 characters. `TUTTI_ENCRYPT`
  std::optional<bool> encrypt = {};
  /// Above 0, the job is elastic: it can go on while it has this many ranks. `TUTTI_MIN_RANKS`
  std::optional<int> min_ranks = {};
};

}  // namespace tutti
