#include "backends/cuda/nccl_path.h"

#include <map>
#include <mutex>

#include "backends/cuda/nccl_channel.h"
#include "backends/cuda/staged_path.h"
#include "core/base/fail.h"

namespace tutti::detail {
namespace {

/// The call goes to NCCL at once, while its signature is compared on the host. It succeeds when
/// both have happened; the GPU may run it much later.
class NcclCall final : public DeviceCall {
 public:
  NcclCall(std::shared_ptr<Ticket> ticket, std::shared_ptr<NcclChannel> channel, bool is_checked)
      : channel_(std::move(channel)), ticket_(std::move(ticket)), is_checked_(is_checked) {
    channel_->submit(ticket_);
  }

  Task perform(Transport& host) override {
    if (is_checked_) {
      Call signature = ticket_->call;
      signature.agrees_only = true;
      co_await host.perform(signature);
    }
    co_await until([this] { return channel_->accept(*ticket_); });
  }

  void finish() override { ticket_->outputs_ready.precede(ticket_->call.options.stream); }

 private:
  std::shared_ptr<NcclChannel> channel_;
  std::shared_ptr<Ticket> ticket_;
  bool is_checked_;
};

class NcclPath final : public DevicePath {
 public:
  NcclPath(Job& job, const RankMap& rank_map, const NcclOptions& options)
      : job_(job), rank_map_(rank_map), options_(options), staged_(make_staged_path(rank_map)) {}

  ~NcclPath() override {
    flush();
    close_channels();
  }

  std::unique_ptr<DeviceCall> begin(const Call& call) override {
    if (call.input.device() != options_.device) {
      refuse(
          "this rank's NCCL runs on {}, but the data is on {}. Use Communicator::device(), or "
          "choose the GPU with InitOptions::gpu.\n  {}",
          to_string(options_.device), to_string(call.input.device()), describe(call));
    }
    if (call.is_message() && call.root == rank_map_.rank) return staged_->begin(call);
    gpu::require_on_its_device(call.input);
    gpu::require_on_its_device(call.output);
    auto ticket = std::make_shared<Ticket>(call, options_.device);
    return std::make_unique<NcclCall>(std::move(ticket), channel_for(call),
                                      options_.check_calls || call.is_message());
  }

  std::shared_ptr<void> allocate(std::size_t bytes, Device device) override {
    return staged_->allocate(bytes, device);
  }
  bool sums_in_tree_order() const override { return options_.reproducible; }

  void flush() override {
    if (job_.control().failure().has_happened()) return;
    for (const auto& [queue, channel] : channels()) channel->flush();
  }
  void abort() noexcept override { close_channels(); }

 private:
  using Channels = std::map<int, std::shared_ptr<NcclChannel>>;

  /// Each queue of calls has a communicator and stream of its own. On a shared one, two ranks that
  /// first send to each other and then receive would wait for ever.
  std::shared_ptr<NcclChannel> channel_for(const Call& call) {
    const std::lock_guard lock(mutex_);
    const int queue = CallCounters::queue_of(call);
    if (const auto found = channels_.find(queue); found != channels_.end()) return found->second;

    RankMap joined = rank_map_;
    std::uint64_t number = 1;
    if (call.is_message()) {
      const bool sends = call.purpose == Purpose::Send;
      const int from = sends ? rank_map_.rank : call.root;
      const int to = sends ? call.root : rank_map_.rank;
      joined = {0, sends ? 0 : 1, {rank_map_.members[from], rank_map_.members[to]}};
      number = 2 + std::uint64_t{1} * from * rank_map_.size() + to;
    }
    // The id needs a set-up exchange of its own, as another thread than the caller's asks for it.
    joined.id = rank_map_.id + (number << 32);
    NcclChannel::Settings settings{rank_map_, joined, options_.device, job_.settings().timeout,
                                   options_.reproducible};
    auto channel = NcclChannel::open(std::move(settings), job_.control());
    return channels_[queue] = std::move(channel);
  }

  Channels channels() {
    const std::lock_guard lock(mutex_);
    return channels_;
  }

  // All at once: peers close theirs in another order, and each may wait for the other end.
  void close_channels() {
    const Channels all = channels();
    for (const auto& [queue, channel] : all) channel->request_close();
    for (const auto& [queue, channel] : all) channel->await_close();
  }

  Job& job_;
  const RankMap rank_map_;
  const NcclOptions options_;
  const std::unique_ptr<DevicePath> staged_;
  std::mutex mutex_;  ///< `abort` may come from the progress thread.
  Channels channels_;
};

}  // namespace

int nccl_version() {
  int version = 0;
  check(nccl().ncclGetVersion(&version));
  return version;
}

std::unique_ptr<DevicePath> make_nccl_path(Job& job, const RankMap& rank_map,
                                           const NcclOptions& options) {
  return std::make_unique<NcclPath>(job, rank_map, options);
}

}  // namespace tutti::detail
