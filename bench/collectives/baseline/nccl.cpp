#include <array>

#include "backends/cuda/nccl_api.h"
#include "bench/collectives/baseline.h"
#include "core/base/fail.h"
#include "core/device/cuda/driver.h"

namespace tutti::bench {
namespace {

using detail::refuse;
using detail::gpu::DeviceScope;

ncclDataType_t nccl_type(DType dtype) {
  // In the order of DType. A bool can be moved, but not combined.
  const std::array types = {ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64,
                            ncclInt8,    ncclUint8,    ncclInt32,   ncclUint32,
                            ncclInt64,   ncclUint64,   ncclUint8};
  return types.at(static_cast<int>(dtype));
}

ncclRedOp_t nccl_op(const Case& call, int ranks) {
  if (!is_reduction(call.kind)) return ncclSum;
  if (call.op >= Op::And || call.dtype == DType::Bool) {
    refuse("NCCL has no {} of {}. Choose another, or leave out --baseline.", to_string(call.op),
           to_string(call.dtype));
  }
  // On one rank, ncclAvg drops trailing elements before NCCL 2.29.7.
  const std::array ops = {ncclSum, ranks > 1 ? ncclAvg : ncclSum, ncclMin, ncclMax, ncclProd};
  return ops.at(static_cast<int>(call.op));
}

/// A blocking communicator on the default stream, as most programs have.
class BlockingNccl final : public Baseline {
 public:
  explicit BlockingNccl(const Communicator& world) : device_(world.device()), size_(world.size()) {
    const DeviceScope scope(device_);
    ncclUniqueId id{};
    if (world.is_main()) check(nccl_.ncclGetUniqueId(&id));
    world.broadcast({id.internal, sizeof id.internal, DType::UInt8});
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    check(nccl_.ncclCommInitRankConfig(&comm_, size_, id, world.rank(), &config));
  }

  std::string name() const override {
    int version = 0;
    check(nccl_.ncclGetVersion(&version));
    return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  BoundCall bind(const Case& call, View input, View output) override {
    return {[this, plain = call_of(call, input, output)] {
      const DeviceScope scope(device_);  // The default stream is that of the current GPU.
      plain();
    }};
  }

  void finish() override {
    const DeviceScope scope(device_);
    check(nccl_.ncclCommFinalize(comm_));
    check(nccl_.ncclCommDestroy(comm_));
  }

 private:
  std::function<void()> call_of(const Case& call, View input, View output) const {
    const ncclDataType_t type = nccl_type(call.dtype);
    const ncclRedOp_t op = nccl_op(call, size_);
    const void* in = input.data();
    void* out = output.data();
    const std::size_t count = call.count;
    const std::size_t block = count / size_;
    const int root = call.root;
    switch (call.kind) {
      case Kind::AllReduce:
        return [=, this] { check(nccl_.ncclAllReduce(out, out, count, type, op, comm_, {})); };
      case Kind::Reduce:
        return [=, this] { check(nccl_.ncclReduce(out, out, count, type, op, root, comm_, {})); };
      case Kind::Broadcast:
        return [=, this] { check(nccl_.ncclBroadcast(out, out, count, type, root, comm_, {})); };
      case Kind::AllGather:
        return [=, this] { check(nccl_.ncclAllGather(in, out, block, type, comm_, {})); };
      case Kind::ReduceScatter:
        return [=, this] { check(nccl_.ncclReduceScatter(in, out, block, type, op, comm_, {})); };
      default:
        refuse(
            "--baseline nccl has all_reduce, reduce, broadcast, all_gather and reduce_scatter, "
            "but no {}.",
            kind_names()[static_cast<int>(call.kind)]);
    }
  }

  void check(ncclResult_t result) const {
    if (result == ncclSuccess) return;
    detail::fail(ErrorKind::System, "the baseline's NCCL failed: {}. NCCL_DEBUG=WARN prints more.",
                 nccl_.ncclGetErrorString(result));
  }

  const detail::Nccl nccl_;
  Device device_;
  int size_;
  ncclComm_t comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Baseline> nccl_baseline(const Communicator& world) {
  if (!world.backend().ends_with("nccl")) {
    refuse("--baseline nccl needs a job on NCCL, and this one is on {}. Add --backend nccl.",
           world.backend());
  }
  return std::make_unique<BlockingNccl>(world);
}

}  // namespace tutti::bench
