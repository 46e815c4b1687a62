// libnccl, between processes, through mailboxes in shared memory. As with the real one, a call
// whose peer is lost or makes another call never ends, and sums are not in the order of the ranks.
// A card runs its NCCL kernels one at a time, in the order of their launches.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <nccl.h>

#include <tutti/view.h>

#include "tests/gpu/simulator/machine.h"

using namespace tutti::simulator;

namespace {

constexpr int kMostRanks = 8;

/// Carries one rank's messages to another, one at a time.
struct Fifo {
  std::atomic<std::uint64_t> posted, taken;
  std::size_t label, bytes;
  char data[std::size_t{1} << 28];
};

/// Mostly untouched, and so taking no memory.
struct Network {
  std::atomic<std::size_t> places[kMostRanks];  // As `place_of` gives; 0 until the rank joins.
  Fifo fifos[kMostRanks][kMostRanks];
};

/// One message of a call. Its ends must agree on the label and the length.
struct Transfer {
  Fifo* fifo;
  std::uint64_t number;
  std::size_t label, bytes;
  const void* source;  // Null when receiving.
  void* target;

  bool advance() const {
    if (source && fifo->posted == number && fifo->taken == number) {
      fifo->label = label;
      fifo->bytes = bytes;
      std::memcpy(fifo->data, source, bytes);
      ++fifo->posted;
    }
    if (!source && fifo->posted > number && fifo->taken == number && fifo->label == label &&
        fifo->bytes == bytes) {
      std::memcpy(target, fifo->data, bytes);
      ++fifo->taken;
    }
    return fifo->taken > number;
  }
};

/// The calls of one group, which make progress together.
struct Launch {
  ncclComm_t comm = nullptr;
  CUstream stream = nullptr;
  std::vector<Transfer> transfers;
  std::vector<std::function<void()>> afterwards;
};

thread_local int group_depth = 0;
thread_local Launch group;
thread_local bool has_launched = false;

}  // namespace

struct ncclComm {
  Network* network;
  int rank, size, card;
  bool is_blocking;
  ncclResult_t state = ncclInProgress;
  enum { Joining, Open, Finalizing, Gone } stage = Joining;
  std::uint64_t sent[kMostRanks] = {}, received[kMostRanks] = {};
  /// A non-blocking call reaches its stream only after it has been polled for.
  Launch unlaunched = {};
  int polls_to_launch = 0;
  int launches = 0;
  Point last = {};
  /// The thread that has calls of this communicator in an open group.
  std::thread::id caller = {};
};

namespace {

std::deque<ncclComm>& communicators = *new std::deque<ncclComm>;

std::unique_lock<std::mutex> enter(ncclComm_t comm) {
  auto held = lock();
  require(comm && comm->stage != ncclComm::Gone, "the communicator was destroyed or aborted");
  require(comm->caller == std::thread::id() || comm->caller == std::this_thread::get_id(),
          "a communicator takes one thread at a time");
  return held;
}

/// NCCL tells GPUs apart by their host and their PCI address.
std::size_t place_of(int card) {
  const char* host = std::getenv("NCCL_HOSTID");
  return std::hash<std::string>()(std::to_string(bus_of(card)) + ' ' + (host ? host : "")) | 1;
}

template <class Visitor>
auto visit_type(ncclDataType_t type, Visitor visit) {
  switch (type) {
    case ncclInt8:
      return visit(std::int8_t{});
    case ncclUint8:
      return visit(std::uint8_t{});
    case ncclInt32:
      return visit(std::int32_t{});
    case ncclUint32:
      return visit(std::uint32_t{});
    case ncclInt64:
      return visit(std::int64_t{});
    case ncclUint64:
      return visit(std::uint64_t{});
    case ncclFloat32:
      return visit(float{});
    case ncclFloat64:
      return visit(double{});
    case ncclFloat16:
      return visit(tutti::float16{});
    case ncclBfloat16:
      return visit(tutti::bfloat16{});
    default:
      violation("that type is not simulated");
  }
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  return count * visit_type(type, [](auto zero) { return sizeof zero; });
}

/// Each result is rounded to `T`, also for 16-bit floats.
template <class T>
T combine(T a, T b, ncclRedOp_t op) {
  using Exact = std::conditional_t<std::is_class_v<T>, float, T>;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, Exact>;
  const auto x = static_cast<Exact>(a);
  const auto y = static_cast<Exact>(b);
  if (op == ncclMin) return y < x ? b : a;  // These may lose a NaN.
  if (op == ncclMax) return x < y ? b : a;
  if (op == ncclProd) return static_cast<T>(static_cast<Wrapping>(x) * static_cast<Wrapping>(y));
  return static_cast<T>(static_cast<Wrapping>(x) + static_cast<Wrapping>(y));
}

/// An average first multiplies by the reciprocal of the ranks, rounded to `T`.
template <class T>
T term(T value, ncclRedOp_t op, int ranks) {
  using Exact = std::conditional_t<std::is_class_v<T>, float, T>;
  if (op != ncclAvg) return value;
  require(!std::is_integral_v<T>, "averages of integers are not simulated");
  return combine(value, static_cast<T>(static_cast<Exact>(1.0 / ranks)), ncclProd);
}

/// Adds one call to this thread's group.
class Call {
 public:
  Call(const char* name, ncclComm_t comm, cudaStream_t stream, std::size_t count,
       ncclDataType_t type, int op = 0, int root = 0, const char* function = __builtin_FUNCTION())
      : held_(enter(comm)),
        comm_(comm),
        bytes_(bytes_of(count, type)),
        label_(std::hash<std::string>()(name + std::to_string((root * 16 + op) * 16 + type))) {
    require(comm->stage == ncclComm::Open && comm->state == ncclSuccess,
            "poll ncclCommGetAsyncError until it gives ncclSuccess before the next call");
    require(comm->card == current_card(), "the communicator belongs to another GPU");
    require(root >= 0 && root < comm->size, "no such root");
    require(op != ncclAvg || comm->size > 1,
            "ncclAvg drops trailing elements on one rank before NCCL 2.29.7");
    require(!group.comm || (group.comm == comm && group.stream == resolve(stream)),
            "groups over several communicators or streams are not simulated");
    require(
        std::ranges::none_of(communicators,
                             [&](const ncclComm& other) {
                               return &other != comm && other.card == comm->card &&
                                      other.stage != ncclComm::Gone &&
                                      (other.unlaunched.comm || other.caller != std::thread::id());
                             }),
        "launches on two communicators of one GPU race, and so may differ in order among ranks");
    count_call(function);
    if (!std::exchange(has_launched, true)) ++counter("launching threads");
    comm->caller = std::this_thread::get_id();
    group.comm = comm;
    group.stream = resolve(stream);
  }

  const char* block(const void* data, int index) const {
    return static_cast<const char*>(data) + index * bytes_;
  }

  /// `part` is one block and `whole` has `blocks`: they lie apart, or `part` is block `own`.
  void check_buffers(const void* part, const void* whole, int blocks, int own) const {
    require_on_gpu(part, bytes_);
    require_on_gpu(whole, blocks * bytes_);
    require(part == block(whole, own) || block(part, 1) <= whole || block(whole, blocks) <= part,
            "buffers overlap, but not as an in-place call's must");
  }

  void send(const void* data, int peer) const {
    require(peer >= 0 && peer < comm_->size && bytes_ <= sizeof Fifo::data, "no such message");
    require_on_gpu(data, bytes_);
    group.transfers.push_back({&comm_->network->fifos[comm_->rank][peer], comm_->sent[peer]++,
                               label_, bytes_, data, nullptr});
  }

  void receive(const void* data, int peer) const {
    require(peer >= 0 && peer < comm_->size, "no such peer");
    group.transfers.push_back({&comm_->network->fifos[peer][comm_->rank], comm_->received[peer]++,
                               label_, bytes_, nullptr, const_cast<void*>(data)});
  }

  /// Receives a block from every rank, and combines them from the last rank to the first.
  void receive_combined(void* output, ncclDataType_t type, ncclRedOp_t op) const {
    const auto blocks = std::make_shared<std::vector<char>>(comm_->size * bytes_);
    for (int peer = 0; peer < comm_->size; ++peer) receive(block(blocks->data(), peer), peer);
    group.afterwards.emplace_back([=, bytes = bytes_, size = comm_->size] {
      visit_type(type, [&]<class T>(T) {
        const std::size_t count = bytes / sizeof(T);
        const auto* values = reinterpret_cast<const T*>(blocks->data());
        auto* totals = static_cast<T*>(output);
        for (std::size_t i = 0; i < count; ++i) {
          totals[i] = term(values[(size - 1) * count + i], op, size);
        }
        for (int peer = size - 2; peer >= 0; --peer) {
          for (std::size_t i = 0; i < count; ++i) {
            totals[i] = combine(totals[i], term(values[peer * count + i], op, size), op);
          }
        }
      });
    });
  }

 private:
  std::unique_lock<std::mutex> held_;
  ncclComm_t comm_;
  std::size_t bytes_, label_;
};

void launch(ncclComm_t comm) {
  const Launch calls = std::exchange(comm->unlaunched, {});
  if (++comm->launches == setting("TUTTI_SIMULATOR_FAILING_LAUNCH", 0)) {
    comm->state = ncclRemoteError;
    return;
  }
  Point& last_on_card = state_of(comm->card).last_collective;
  enqueue(calls.stream, {.after = last_on_card, .run = [calls] {
                           if (calls.comm->stage == ncclComm::Gone) return true;
                           bool done = true;
                           for (const Transfer& one : calls.transfers) done = one.advance() && done;
                           if (!done) return false;
                           for (const auto& finish : calls.afterwards) finish();
                           return true;
                         }});
  last_on_card = comm->last = end_of(calls.stream);
  comm->state = ncclSuccess;
}

/// Under the lock.
ncclResult_t end_call() {
  if (group_depth > 0 || !group.comm) return ncclSuccess;
  ncclComm_t comm = group.comm;
  comm->unlaunched = std::exchange(group, {});
  comm->caller = {};
  comm->polls_to_launch = 2;
  comm->state = ncclInProgress;
  if (comm->is_blocking) launch(comm);
  return comm->state;
}

/// What a call that has begun returns. It lets go of the lock.
ncclResult_t outcome(ncclComm_t comm, std::unique_lock<std::mutex> held) {
  held.unlock();
  ncclResult_t state = ncclInProgress;
  for (; comm->is_blocking && state == ncclInProgress; usleep(100)) {
    ncclCommGetAsyncError(comm, &state);
  }
  return state;
}

ncclResult_t poll_joining(ncclComm_t comm) {
  const std::vector<std::size_t> places(comm->network->places, comm->network->places + comm->size);
  if (std::ranges::count(places, 0) > 0) return ncclInProgress;
  if (std::ranges::count(places, place_of(comm->card)) > 1) return ncclInvalidUsage;
  comm->stage = ncclComm::Open;
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetVersion(int* version) {
  *version = setting("TUTTI_SIMULATOR_NCCL_VERSION", NCCL_VERSION_CODE);
  return ncclSuccess;
}

// As with the real one, the id is good only while the process that made it lives.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const int file = memfd_create("simulated-nccl", MFD_CLOEXEC);
  if (ftruncate(file, sizeof(Network)) != 0) return ncclSystemError;
  std::snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), file);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  auto held = lock();
  require(config && config->magic == 0xcafebeef, "use NCCL_CONFIG_INITIALIZER");
  require(group_depth == 0 && rank >= 0 && rank < size && size <= kMostRanks, "cannot join so");
  const int file = open(id.internal, O_RDWR | O_CLOEXEC);
  void* network = mmap(nullptr, sizeof(Network), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (network == MAP_FAILED) return ncclSystemError;
  communicators.push_back(
      {static_cast<Network*>(network), rank, size, current_card(), config->blocking != 0});
  *comm = &communicators.back();
  count_call(__func__);
  require((*comm)->network->places[rank].exchange(place_of(current_card())) == 0,
          "the id was used before");
  return outcome(*comm, std::move(held));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const auto held = enter(comm);
  if (comm->stage == ncclComm::Joining) comm->state = poll_joining(comm);
  const bool may_launch = comm->unlaunched.comm && !state_of(comm->card).is_loading;
  if (may_launch && --comm->polls_to_launch == 0) launch(comm);
  if (comm->stage == ncclComm::Finalizing && advance_to(comm->last)) comm->state = ncclSuccess;
  *state = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  auto held = enter(comm);
  require(comm->stage == ncclComm::Open && comm->state == ncclSuccess, "cannot finalize now");
  comm->stage = ncclComm::Finalizing;
  comm->state = ncclInProgress;
  return outcome(comm, std::move(held));
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const auto held = enter(comm);
  require(comm->stage == ncclComm::Finalizing && comm->state == ncclSuccess,
          "ncclCommDestroy may block unless ncclCommFinalize has finished");
  comm->stage = ncclComm::Gone;
  munmap(comm->network, sizeof(Network));
  return ncclSuccess;
}

// It ends its own kernels without the context's lock, and then waits for those of the others.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  auto held = enter(comm);
  require(!comm->is_blocking, "only a non-blocking communicator can be aborted safely");
  comm->stage = ncclComm::Gone;
  while (!advance_to(state_of(comm->card).last_collective)) {
    held.unlock();
    usleep(100);
    held.lock();
  }
  munmap(comm->network, sizeof(Network));
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  const auto held = lock();
  count_call(__func__);
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const auto held = lock();
  count_call(__func__);
  require(group_depth-- > 0, "no group was started");
  return end_call();
}

ncclResult_t ncclSend(const void* input, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const Call call("send", comm, stream, count, type);
  call.send(input, peer);
  return end_call();
}

ncclResult_t ncclRecv(void* output, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const Call call("send", comm, stream, count, type);
  require_on_gpu(output, bytes_of(count, type));
  call.receive(output, peer);
  return end_call();
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  const Call call("all-reduce", comm, stream, count, type, op);
  call.check_buffers(input, output, 1, 0);
  for (int peer = 0; peer < comm->size; ++peer) call.send(input, peer);
  call.receive_combined(output, type, op);
  return end_call();
}

ncclResult_t ncclReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  const Call call("reduce", comm, stream, count, type, op, root);
  call.send(input, root);
  if (comm->rank == root) {
    call.check_buffers(input, output, 1, 0);
    call.receive_combined(output, type, op);
  }
  return end_call();
}

ncclResult_t ncclReduceScatter(const void* input, void* output, std::size_t count,
                               ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  const Call call("reduce-scatter", comm, stream, count, type, op);
  call.check_buffers(output, input, comm->size, comm->rank);
  for (int peer = 0; peer < comm->size; ++peer) call.send(call.block(input, peer), peer);
  call.receive_combined(output, type, op);
  return end_call();
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  const Call call("broadcast", comm, stream, count, type, 0, root);
  call.check_buffers(comm->rank == root ? input : output, output, 1, 0);
  for (int peer = 0; peer < comm->size && comm->rank == root; ++peer) call.send(input, peer);
  call.receive(output, root);
  return end_call();
}

ncclResult_t ncclAllGather(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  const Call call("all-gather", comm, stream, count, type);
  call.check_buffers(input, output, comm->size, comm->rank);
  for (int peer = 0; peer < comm->size; ++peer) call.send(input, peer);
  for (int peer = 0; peer < comm->size; ++peer) call.receive(call.block(output, peer), peer);
  return end_call();
}
