#include "core/comm/tracing.h"

#include <array>
#include <new>

#include <fmt/core.h>

#include "core/base/log.h"

namespace tutti::detail {

void trace_start(Tracer& tracer, Pending& pending) {
  tracer.note_call(fmt::format("{:>6}  {}", pending.call.sequence, describe(pending.call)));
  pending.traced_since = Clock::now();
}

/// A blocking call shows as its caller's wait instead.
void trace_end(Tracer& tracer, const Pending& pending) {
  const Call& call = pending.call;
  if (!call.is_blocking) tracer.add_async(name_of(call), pending.traced_since, describe(call));
}

void TracedWait::record() const try {
  tracer_->add_wait(call_.is_blocking ? name_of(call_) : "wait", start_, describe(call_));
} catch (const std::bad_alloc&) {  // This runs in a destructor.
  log(LogLevel::Warning, "out of memory for the timeline");
}

void collect_trace(Tracer& tracer, const Communicator& world) {
  std::optional<TracePart> own = tracer.take_part();
  if (!own) return;
  const std::array<double, 3> mine = {own->waiting_seconds, own->total_seconds,
                                      static_cast<double>(own->events.size())};
  std::vector<double> all(mine.size() * world.size());
  world.gather(mine, all, 0);
  if (!world.is_main()) return world.send(own->events, 0);

  std::vector<TracePart> parts = {*std::move(own)};
  for (int rank = 1; rank < world.size(); ++rank) {
    const double* figures = &all[mine.size() * rank];
    parts.push_back({rank, figures[0], figures[1], std::string(std::size_t(figures[2]), '\0')});
    world.receive(parts.back().events, rank);
  }
  tracer.write(parts);
}

}  // namespace tutti::detail
