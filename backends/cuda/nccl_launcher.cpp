#include "backends/cuda/nccl_launcher.h"

#include <optional>
#include <utility>

#include "backends/cuda/nccl_channel.h"
#include "core/base/threads.h"

namespace tutti::detail {

NcclLauncher::NcclLauncher(Device device) {
  start_thread("tutti-launch", [this, device] { run(device); }).detach();
}

void NcclLauncher::push(std::shared_ptr<Ticket> ticket) {
  {
    const std::lock_guard lock(mutex_);
    tickets_.push_back(std::move(ticket));
  }
  has_work_.notify_one();
}

void NcclLauncher::run(Device device) {
  std::optional<gpu::DeviceScope> scope;
  while (true) {
    if (const std::shared_ptr<Ticket> ticket = take()) {
      try {
        if (!scope) scope.emplace(device);
        ticket->channel->launch(*ticket, [&] {
          busy_.insert(ticket->channel);
          poll_if_due();
        });
        busy_.insert(ticket->channel);
      } catch (...) {
        ticket->channel->report_current_exception();
      }
    }
    poll_if_due();
  }
}

std::shared_ptr<Ticket> NcclLauncher::take() {
  std::unique_lock lock(mutex_);
  const auto has_ticket = [&] { return !tickets_.empty(); };
  if (busy_.empty()) {
    has_work_.wait(lock, has_ticket);
    next_poll_ = Clock::now() + NcclChannel::kBusyPoll;
  } else if (!has_work_.wait_until(lock, next_poll_, has_ticket)) {
    return nullptr;
  }
  std::shared_ptr<Ticket> ticket = std::move(tickets_.front());
  tickets_.pop_front();
  return ticket;
}

void NcclLauncher::poll_if_due() {
  if (Clock::now() < next_poll_) return;
  std::erase_if(busy_, [](const auto& channel) { return !channel->poll(); });
  next_poll_ = Clock::now() + NcclChannel::kBusyPoll;
}

}  // namespace tutti::detail
