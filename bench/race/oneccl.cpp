#include <oneapi/ccl.h>

#include "bench/race/rivals.h"
#include "core/base/fail.h"

namespace tutti::bench {
namespace {

void check(onecclResult_t result) {
  if (result == onecclSuccess) return;
  detail::fail(ErrorKind::System, "oneCCL failed: {}. CCL_LOG_LEVEL=info prints more.",
               onecclGetErrorString(result));
}

class OneCcl final : public Baseline {
 public:
  explicit OneCcl(const Communicator& world) {
    onecclUniqueId id{};
    if (world.is_main()) check(onecclGetUniqueId(&id));
    world.broadcast({id.data, sizeof id.data, DType::UInt8});
    check(onecclCommInitRank(&comm_, world.size(), id, world.rank()));
  }

  std::string name() const override {
    return fmt::format("oneCCL {}.{}.{}", ONECCL_MAJOR, ONECCL_MINOR, ONECCL_PATCH);
  }

  /// Without a stream, the call returns when it is done.
  BoundCall bind(const Case& call, View /*input*/, View output) override {
    return {[this, data = output.data(), count = call.count] {
      check(onecclAllReduce(data, data, count, onecclFloat32, onecclSum, comm_, nullptr));
    }};
  }

  void finish() override { check(onecclCommDestroy(comm_)); }

 private:
  onecclComm_t comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Baseline> oneccl_baseline(const Communicator& world) {
  return std::make_unique<OneCcl>(world);
}

}  // namespace tutti::bench
