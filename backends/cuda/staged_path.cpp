#include "backends/cuda/staged_path.h"

#include <utility>

#include "core/base/log.h"
#include "core/device/cuda/memory.h"
#include "core/device/cuda/per_device.h"

namespace tutti::detail {
namespace {

/// Inputs leave the GPU beside the caller's later work.
struct DownloadStream : gpu::Stream {
  using Stream::Stream;
};

class StagedCall final : public DeviceCall {
 public:
  StagedCall(const Call& call, int rank) : call_(call), device_(call.input.device()) {
    using enum CollectiveKind;
    const bool is_root = rank == call.root;
    const bool is_in_place =
        call.kind == AllReduce || call.kind == Reduce || call.kind == Broadcast;
    input_ = pin(call.input);
    output_ = is_in_place ? input_ : pin(call.output);
    if (call.kind == (is_root ? Broadcast : Reduce)) keeps_output_ = false;
    if (input_ && (is_root || call.kind != Broadcast)) download();
  }

  Task perform(Transport& host) override {
    if (input_) co_await until([this] { return input_->last_use.reached(); });
    Call on_host = call_;
    on_host.input = {input_ ? input_->data : nullptr, call_.input.count(), call_.dtype};
    on_host.output = {output_ ? output_->data : nullptr, call_.output.count(), call_.dtype};
    co_await host.perform(on_host);
  }

  // Only here is the caller's memory written, so a call that fails has nothing to stop.
  void finish() override {
    if (!output_ || !keeps_output_) return;
    gpu::queue_copy(device_, output_->data, call_.output.data(), call_.output.size_bytes(),
                    call_.options.stream);
    output_->last_use.record(call_.options.stream);
  }

 private:
  std::shared_ptr<gpu::TransitBlock> pin(ConstView view) const {
    return view.count() == 0 ? nullptr : gpu::take_pinned_block(device_, view.size_bytes());
  }

  void download() {
    CUstream stream = gpu::per_device<DownloadStream>(device_).handle();
    input_->last_use.record(call_.options.stream);
    input_->last_use.precede(stream);
    gpu::queue_copy(device_, call_.input.data(), input_->data, call_.input.size_bytes(), stream);
    input_->last_use.record(stream);
  }

  const Call& call_;
  Device device_;
  std::shared_ptr<gpu::TransitBlock> input_;
  std::shared_ptr<gpu::TransitBlock> output_;
  bool keeps_output_ = true;
};

/// With one rank every collective is a copy, which need not leave the GPU.
class LoneCall final : public DeviceCall {
 public:
  explicit LoneCall(const Call& call) { copy(call.input, call.output, call.options.stream); }

  Task perform(Transport& /*host*/) override { co_return; }
  void finish() override {}
};

class StagedPath final : public DevicePath {
 public:
  StagedPath(const RankMap& rank_map, std::string notice)
      : rank_(rank_map.rank), size_(rank_map.size()), notice_(std::move(notice)) {}

  std::unique_ptr<DeviceCall> begin(const Call& call) override {
    gpu::require_on_its_device(call.input);
    gpu::require_on_its_device(call.output);
    if (size_ == 1 && !call.is_message()) return std::make_unique<LoneCall>(call);
    if (!notice_.empty()) log(LogLevel::Warning, std::exchange(notice_, {}));
    return std::make_unique<StagedCall>(call, rank_);
  }

  std::shared_ptr<void> allocate(std::size_t bytes, Device device) override {
    std::shared_ptr<void> memory = gpu::allocate_uncached(device, bytes);
    zero({memory.get(), bytes, DType::UInt8, device});
    synchronize(device);  // The zeros must be there for any stream.
    return memory;
  }

  bool sums_in_tree_order() const override { return true; }
  void flush() override {}
  void abort() noexcept override {}

 private:
  int rank_;
  int size_;
  std::string notice_;
};

}  // namespace

std::unique_ptr<DevicePath> make_staged_path(const RankMap& rank_map, const std::string& notice) {
  return std::make_unique<StagedPath>(rank_map, notice);
}

}  // namespace tutti::detail
