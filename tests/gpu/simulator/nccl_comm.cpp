// The life of a communicator, and how its groups of calls reach a stream.
#include "tests/gpu/simulator/nccl_comm.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

using namespace tutti::simulator;

namespace {

thread_local int group_depth = 0;
thread_local Launch group;

/// NCCL tells GPUs apart by their host and their PCI address.
std::size_t place_of(int card) {
  const char* host = std::getenv("NCCL_HOSTID");
  return std::hash<std::string>()(std::to_string(bus_of(card)) + ' ' + (host ? host : "")) | 1;
}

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

namespace tutti::simulator {

std::deque<ncclComm>& communicators = *new std::deque<ncclComm>;

std::unique_lock<std::mutex> enter(ncclComm_t comm) {
  auto held = lock();
  require(comm && comm->stage != ncclComm::Gone, "the communicator was destroyed or aborted");
  require(comm->caller == std::thread::id() || comm->caller == std::this_thread::get_id(),
          "a communicator takes one thread at a time");
  return held;
}

Launch& open_group() { return group; }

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

}  // namespace tutti::simulator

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
