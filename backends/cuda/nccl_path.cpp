#include "backends/cuda/nccl_path.h"

#include <utility>

#include "backends/cuda/launch_order.h"
#include "backends/cuda/nccl_channel.h"
#include "backends/cuda/staged_path.h"
#include "core/base/fail.h"
#include "core/comm/live_engines.h"

namespace tutti::detail {
namespace {

using enum Ticket::Route;

/// A message up to this size is staged, so that its send need not wait for its receive.
constexpr std::size_t kLargestSmallMessage = std::size_t{64} << 10;

Call signature_of(Call call) {
  call.agrees_only = true;
  return call;
}

/// The call goes to NCCL at once, while its signature is compared on the host. It succeeds when
/// both have happened; the GPU may run it much later.
class NcclCollective final : public DeviceCall {
 public:
  NcclCollective(std::shared_ptr<Ticket> ticket, LaunchOrder& order, bool is_checked)
      : ticket_(std::move(ticket)), is_checked_(is_checked) {
    order.add_collective(ticket_);
  }

  Task perform(Transport& host) override {
    if (is_checked_) {
      co_await until([this] { return ticket_->route != Open; });
      const Call signature = signature_of(ticket_->call);
      co_await host.perform(signature);
      ticket_->is_agreed = true;
    }
    co_await until([this] { return ticket_->channel->accept(*ticket_); });
  }

  void finish() override { ticket_->outputs_ready().precede(ticket_->call.options.stream); }

 private:
  std::shared_ptr<Ticket> ticket_;
  bool is_checked_;
};

/// Its two ends choose its route, as `LaunchOrder` explains.
class NcclMessage final : public DeviceCall {
 public:
  NcclMessage(std::shared_ptr<Ticket> ticket, LaunchOrder& order)
      : ticket_(std::move(ticket)), order_(order) {}

  Task perform(Transport& host) override {
    const Call offer = signature_of(ticket_->call);
    const bool sends = offer.purpose == Purpose::Send;
    if (sends) order_.add_message(ticket_);
    co_await host.perform(offer);
    if (!sends) order_.add_message(ticket_);
    co_await until([this] { return ticket_->route != Open; });
    if (ticket_->route == Staged) {
      staged_ = stage_late(ticket_->call, host.rank_map().rank, ticket_->inputs_ready());
      co_await staged_->perform(host);
    } else {
      if (!sends) host.mailbox().count_offer(offer.root);
      co_await until([this] { return ticket_->channel->accept(*ticket_); });
    }
  }

  void finish() override {
    if (staged_) return staged_->finish();
    ticket_->outputs_ready().precede(ticket_->call.options.stream);
  }

 private:
  std::shared_ptr<Ticket> ticket_;
  LaunchOrder& order_;
  std::unique_ptr<DeviceCall> staged_;
};

class NcclPath final : public DevicePath {
 public:
  NcclPath(Job& job, const RankMap& rank_map, const NcclOptions& options)
      : job_(job),
        options_(options),
        staged_(make_staged_path(rank_map)),
        order_(LaunchOrder::of(job.control())),
        channel_(std::make_shared<NcclChannel>(
            NcclChannel::Settings{rank_map, options.device, job.settings().timeout,
                                  options.reproducible},
            job.control())) {}

  ~NcclPath() override {
    flush();
    channel_->close();
  }

  std::unique_ptr<DeviceCall> begin(const Call& call) override {
    if (call.input.device() != options_.device) {
      refuse(
          "this rank's NCCL runs on {}, but the data is on {}. Use Communicator::device(), or "
          "choose the GPU with InitOptions::gpu.\n  {}",
          to_string(options_.device), to_string(call.input.device()), describe(call));
    }
    const bool is_small = call.count * size_of(call.dtype) <= kLargestSmallMessage;
    if (call.is_message() && (is_small || call.root == channel_->group().rank)) {
      return staged_->begin(call);
    }
    const gpu::DeviceScope scope(options_.device);
    require_on_their_device(call);
    halt_all_engines_at_exit();  // Which also flushes this path.
    auto ticket = std::make_shared<Ticket>(call, channel_);
    if (call.is_message()) return std::make_unique<NcclMessage>(std::move(ticket), *order_);
    return std::make_unique<NcclCollective>(std::move(ticket), *order_, options_.check_calls);
  }

  std::shared_ptr<void> allocate(std::size_t bytes, Device device) override {
    return staged_->allocate(bytes, device);
  }
  bool sums_in_tree_order() const override { return options_.reproducible; }

  void flush() override {
    if (!job_.control().failure().has_happened()) channel_->flush();
  }
  void abort() noexcept override { channel_->close(); }

 private:
  Job& job_;
  const NcclOptions options_;
  const std::unique_ptr<DevicePath> staged_;
  const std::shared_ptr<LaunchOrder> order_;
  const std::shared_ptr<NcclChannel> channel_;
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
