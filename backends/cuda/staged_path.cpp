#include "backends/cuda/staged_path.h"

#include <atomic>
#include <optional>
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

/// For inputs that are ready, so that the host can wait for each piece: it waits for no event.
struct PieceStream : gpu::Stream {
  using Stream::Stream;
};

/// The host's copy of a buffer. Pinned memory saves a pass but is scarce, so what the calls in
/// flight cannot fit into their share is ordinary memory, which is filled and emptied in pieces.
class HostCopy {
 public:
  HostCopy(ConstView like, Device device) : bytes_(like.size_bytes()) {
    if (bytes_ == 0) return;
    if (pinned_bytes_ + bytes_ > kMostPinnedBytes) {
      ordinary_ = allocate(Device::cpu(), bytes_);
    } else {
      pinned = gpu::take_pinned_block(device, bytes_);
      pinned_bytes_ += bytes_;
    }
    view = {pinned ? pinned->data : ordinary_.get(), like.count(), like.dtype()};
  }
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;
  ~HostCopy() {
    if (pinned) pinned_bytes_ -= bytes_;
  }

  std::shared_ptr<gpu::TransitBlock> pinned;
  View view;

 private:
  static constexpr std::size_t kMostPinnedBytes = std::size_t{128} << 20;
  static inline std::atomic<std::size_t> pinned_bytes_ = 0;

  std::size_t bytes_;
  std::shared_ptr<void> ordinary_;
};

class StagedCall final : public DeviceCall {
 public:
  /// Without `inputs_ready`, the call sees what is on its stream now.
  StagedCall(const Call& call, int rank, const gpu::Event* inputs_ready)
      : call_(call), device_(call.input.device()), input_(call.input, device_) {
    using enum CollectiveKind;
    const bool is_root = rank == call.root;
    const bool is_in_place =
        call.kind == AllReduce || call.kind == Reduce || call.kind == Broadcast;
    if (!is_in_place) separate_output_.emplace(call.output, device_);
    keeps_output_ = call.kind != (is_root ? Broadcast : Reduce);
    if (call.input.count() > 0 && (is_root || call.kind != Broadcast)) download(inputs_ready);
  }

  Task perform(Transport& host) override {
    if (awaited_ != nullptr) {
      co_await until([this] { return awaited_->reached(); });
      if (!input_.pinned) {
        copy(call_.input, input_.view, gpu::per_device<PieceStream>(device_).handle());
      }
    }
    Call on_host = call_;
    on_host.input = {input_.view.data(), call_.input.count(), call_.dtype};
    on_host.output = {output().view.data(), call_.output.count(), call_.dtype};
    co_await host.perform(on_host);
  }

  // Only here is the caller's memory written, so a call that fails has nothing to stop.
  void finish() override {
    if (call_.output.count() == 0 || !keeps_output_) return;
    const HostCopy& result = output();
    if (!result.pinned) return copy(result.view, call_.output, call_.options.stream);
    gpu::queue_copy(device_, result.view.data(), call_.output.data(), call_.output.size_bytes(),
                    call_.options.stream);
    result.pinned->last_use.record(call_.options.stream);
  }

 private:
  const HostCopy& output() const { return separate_output_ ? *separate_output_ : input_; }

  void download(const gpu::Event* inputs_ready) {
    if (inputs_ready == nullptr) {
      gpu::Event& event = input_.pinned ? input_.pinned->last_use : own_event_.emplace(device_);
      event.record(call_.options.stream);
      inputs_ready = &event;
    }
    awaited_ = inputs_ready;
    if (!input_.pinned) return;
    CUstream stream = gpu::per_device<DownloadStream>(device_).handle();
    inputs_ready->precede(stream);
    gpu::queue_copy(device_, call_.input.data(), input_.view.data(), call_.input.size_bytes(),
                    stream);
    input_.pinned->last_use.record(stream);
    awaited_ = &input_.pinned->last_use;
  }

  const Call& call_;
  Device device_;
  HostCopy input_;
  std::optional<HostCopy> separate_output_;
  bool keeps_output_;
  std::optional<gpu::Event> own_event_;
  /// The end of the download to pinned memory, or the start of the one in pieces.
  const gpu::Event* awaited_ = nullptr;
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
    require_on_their_device(call);
    if (size_ == 1 && !call.is_message()) return std::make_unique<LoneCall>(call);
    if (!notice_.empty()) log(LogLevel::Warning, std::exchange(notice_, {}));
    return std::make_unique<StagedCall>(call, rank_, nullptr);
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

std::unique_ptr<DeviceCall> stage_late(const Call& call, int rank, const gpu::Event& inputs_ready) {
  return std::make_unique<StagedCall>(call, rank, &inputs_ready);
}

void require_on_their_device(const Call& call) {
  gpu::require_on_its_device(call.input);
  if (call.output.data() != call.input.data() || call.input.count() == 0) {
    gpu::require_on_its_device(call.output);
  }
}

}  // namespace tutti::detail
