#include "backends/cuda/nccl_ticket.h"

#include <mutex>
#include <utility>

#include "core/device/cuda/per_device.h"

namespace tutti::detail {
namespace {

/// A stream that waits for an event is not affected when that is recorded anew.
struct SpareEvents {
  explicit SpareEvents(Device /*device*/) {}

  std::mutex mutex;
  std::list<gpu::Event> events;
};

}  // namespace

Ticket::Ticket(const Call& made, std::shared_ptr<NcclChannel> of_group)
    : call(made),
      channel(std::move(of_group)),
      input_counts_(made.input_counts.begin(), made.input_counts.end()),
      output_counts_(made.output_counts.begin(), made.output_counts.end()) {
  call.input_counts = input_counts_;
  call.output_counts = output_counts_;
  const Device device = call.input.device();
  {
    auto& spare = gpu::per_device<SpareEvents>(device);
    const std::lock_guard lock(spare.mutex);
    while (events_.size() < 2 && !spare.events.empty()) {
      events_.splice(events_.end(), spare.events, spare.events.begin());
    }
  }
  while (events_.size() < 2) events_.emplace_back(device);
  inputs_ready().record(call.options.stream);
}

Ticket::~Ticket() {
  auto& spare = gpu::per_device<SpareEvents>(call.input.device());
  const std::lock_guard lock(spare.mutex);
  spare.events.splice(spare.events.end(), events_);
}

}  // namespace tutti::detail
