// NCCL's collectives and messages, as transfers between mailboxes.
#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <tutti/view.h>

#include "tests/gpu/simulator/nccl_comm.h"

using namespace tutti::simulator;

namespace {

thread_local bool has_launched = false;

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
    require(!group_.comm || (group_.comm == comm && group_.stream == resolve(stream)),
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
    group_.comm = comm;
    group_.stream = resolve(stream);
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
    group_.transfers.push_back({&comm_->network->fifos[comm_->rank][peer], comm_->sent[peer]++,
                                label_, bytes_, data, nullptr});
  }

  void receive(const void* data, int peer) const {
    require(peer >= 0 && peer < comm_->size, "no such peer");
    group_.transfers.push_back({&comm_->network->fifos[peer][comm_->rank], comm_->received[peer]++,
                                label_, bytes_, nullptr, const_cast<void*>(data)});
  }

  /// Receives a block from every rank, and combines them from the last rank to the first.
  void receive_combined(void* output, ncclDataType_t type, ncclRedOp_t op) const {
    const auto blocks = std::make_shared<std::vector<char>>(comm_->size * bytes_);
    for (int peer = 0; peer < comm_->size; ++peer) receive(block(blocks->data(), peer), peer);
    group_.afterwards.emplace_back([=, bytes = bytes_, size = comm_->size] {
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
  Launch& group_ = open_group();
  ncclComm_t comm_;
  std::size_t bytes_, label_;
};

}  // namespace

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
