#include "backends/cuda/nccl_collectives.h"

#include <bit>
#include <optional>

#include "backends/cuda/nccl_kernels.h"
#include "core/device/cuda/launch.h"
#include "core/transport/slices.h"

extern "C" const unsigned char tutti_nccl_kernels[];

namespace tutti::detail {
namespace {

using enum CollectiveKind;

struct NativeReduction {
  ncclDataType_t type;
  ncclRedOp_t op;
};

/// ncclAvg saves the pass that divides. It multiplies each term by 1/n, rounded to the type, so for
/// a power of two it gives the same bits, short of underflow. A lossy float16 mean needs it for any
/// n, or the sum could overflow. On one rank it drops trailing elements before NCCL 2.29.7.
bool lets_nccl_average(const Call& call) {
  return call.op == Op::Mean && call.divisor > 1 &&
         (std::has_single_bit(static_cast<unsigned>(call.divisor)) || call.dtype == DType::Float16);
}

/// Nothing where NCCL would break a rule: it has no bitwise operations and no bool, it rounds
/// 16-bit floats at every step, and its minimum and maximum may lose a NaN.
std::optional<NativeReduction> native_reduction(const Call& call, bool reproducible) {
  const bool orders = call.op == Op::Min || call.op == Op::Max;
  if (is_float(call.dtype) && (orders || reproducible)) return {};
  if (is_half(call.dtype) && !call.is_lossy) return {};
  if (call.op == Op::And || call.op == Op::Or || call.op == Op::Xor) return {};
  ncclRedOp_t op = call.op == Op::Product ? ncclProd : ncclSum;
  if (orders) op = call.op == Op::Min ? ncclMin : ncclMax;
  if (lets_nccl_average(call)) op = ncclAvg;
  // clang-format off
  switch (call.dtype) {
    case DType::Float16:  return {{ncclFloat16, op}};
    case DType::BFloat16: return {{ncclBfloat16, op}};
    case DType::Float32:  return {{ncclFloat32, op}};
    case DType::Float64:  return {{ncclFloat64, op}};
    case DType::Int8:     return {{ncclInt8, op}};
    case DType::UInt8:    return {{ncclUint8, op}};
    case DType::Int32:    return {{ncclInt32, op}};
    case DType::UInt32:   return {{ncclUint32, op}};
    case DType::Int64:    return {{ncclInt64, op}};
    case DType::UInt64:   return {{ncclUint64, op}};
    default:              return {};
  }
  // clang-format on
}

void copy_within(const NcclComm& comm, const std::byte* from, std::byte* to, std::size_t bytes) {
  gpu::queue_copy(comm.device(), from, to, bytes, comm.stream());
}

void combine(const NcclComm& comm, const Call& call, const void* in, int slices, void* out,
             std::size_t bytes) {
  const auto count = static_cast<std::int64_t>(bytes / size_of(call.dtype));
  gpu::launch(tutti_nccl_kernels,
              CombineSlices{count, out, in, slices, call.dtype, call.op, call.divisor},
              comm.device(), comm.stream());
}

/// Makes `calls(peer)` for every other rank in one group: they wait for each other.
template <class Calls>
void with_peers(NcclComm& comm, Calls calls) {
  comm.group([&] {
    for (int peer = 0; peer < comm.size(); ++peer) {
      if (peer != comm.rank()) calls(peer);
    }
  });
}

void reduce_natively(NcclComm& comm, const Call& call, NativeReduction native) {
  const void* in = call.input.data();
  void* out = call.output.data();
  const std::size_t count = (call.kind == Reduce ? call.input : ConstView(call.output)).count();
  comm.call([&] {
    const auto [type, op] = native;
    if (call.kind == AllReduce) {
      check(nccl().ncclAllReduce(in, out, count, type, op, comm.handle(), comm.stream()));
    } else if (call.kind == Reduce) {
      check(nccl().ncclReduce(in, out, count, type, op, call.root, comm.handle(), comm.stream()));
    } else {
      check(nccl().ncclReduceScatter(in, out, count, type, op, comm.handle(), comm.stream()));
    }
  });
  const bool divides = call.op == Op::Mean && call.divisor > 1 && native.op != ncclAvg;
  if (divides && (call.kind != Reduce || comm.rank() == call.root)) {
    combine(comm, call, out, 1, out, call.output.size_bytes());
  }
}

/// Each rank collects one slice from all, combines it in the fixed order and hands the result out.
/// That moves as many bytes as a ring does.
void reduce_by_slices(NcclComm& comm, const Call& call) {
  const std::byte* in = call.input_bytes().data();
  const Slices slices(call, comm.size());
  const std::size_t part_size = NcclComm::kScratchBytes / comm.size() / kCacheLine * kCacheLine;
  std::byte* scratch = comm.scratch();
  for (std::size_t index = 0; index < slices.parts(part_size); ++index) {
    const auto part_of = [&](int owner) { return slices[owner].part(index, part_size); };
    const Extent own = part_of(comm.rank());
    copy_within(comm, in + own.offset, scratch + comm.rank() * own.size, own.size);
    with_peers(comm, [&](int peer) {
      comm.send(in + part_of(peer).offset, part_of(peer).size, peer);
      comm.receive(scratch + peer * own.size, own.size, peer);
    });

    std::byte* kept = result_of(call, comm.rank(), own);
    std::byte* result = kept != nullptr ? kept : scratch;
    combine(comm, call, scratch, comm.size(), result, own.size);
    if (call.kind == ReduceScatter) continue;
    with_peers(comm, [&](int peer) {
      if (call.kind == AllReduce || peer == call.root) comm.send(result, own.size, peer);
      if (kept == nullptr) return;
      comm.receive(result_of(call, comm.rank(), part_of(peer)), part_of(peer).size, peer);
    });
  }
}

/// Gathers, scatters and all-to-alls, as messages: NCCL has calls for them only from 2.28 on.
void exchange_blocks(NcclComm& comm, const Call& call) {
  const std::byte* in = call.input_bytes().data();
  std::byte* out = call.output_bytes().data();
  const bool is_root = comm.rank() == call.root;
  std::vector<Extent> sent = blocks_of(call.input, call.input_counts, comm.size());
  std::vector<Extent> received = blocks_of(call.output, call.output_counts, comm.size());
  for (int peer = 0; peer < comm.size(); ++peer) {
    const Extent whole_input{0, call.input.size_bytes()};
    if (call.kind == AllGatherUneven) sent[peer] = whole_input;
    if (call.kind == Gather) {
      sent[peer] = peer == call.root ? whole_input : Extent{};
      if (!is_root) received[peer] = {};
    }
    if (call.kind == Scatter) {
      received[peer] = peer == call.root ? Extent{0, call.output.size_bytes()} : Extent{};
      if (!is_root) sent[peer] = {};
    }
  }
  const Extent own = sent[comm.rank()];
  copy_within(comm, in + own.offset, out + received[comm.rank()].offset, own.size);
  with_peers(comm, [&](int peer) {
    comm.send(in + sent[peer].offset, sent[peer].size, peer);
    comm.receive(out + received[peer].offset, received[peer].size, peer);
  });
}

}  // namespace

void queue_collective(NcclComm& comm, const Call& call, bool reproducible) {
  if (call.count == 0 && !call.is_uneven()) return;
  void* out = call.output.data();
  if (call.reduces()) {
    const auto native = native_reduction(call, reproducible);
    return native ? reduce_natively(comm, call, *native) : reduce_by_slices(comm, call);
  }
  if (call.kind == Broadcast) {
    return comm.call([&] {
      check(nccl().ncclBroadcast(out, out, call.output.size_bytes(), ncclUint8, call.root,
                                 comm.handle(), comm.stream()));
    });
  }
  if (call.kind == AllGather) {
    return comm.call([&] {
      check(nccl().ncclAllGather(call.input.data(), out, call.input.size_bytes(), ncclUint8,
                                 comm.handle(), comm.stream()));
    });
  }
  exchange_blocks(comm, call);
}

}  // namespace tutti::detail
