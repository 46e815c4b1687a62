// Calls, as the tracer is told of them.
#pragma once

#include <tutti/comm.h>

#include "core/comm/pending.h"
#include "core/trace/tracer.h"

namespace tutti::detail {

void trace_start(Tracer& tracer, Pending& pending);
void trace_end(Tracer& tracer, const Pending& pending);

/// Counts its scope as time spent waiting for `call`. `tracer` may be null.
class TracedWait {
 public:
  TracedWait(Tracer* tracer, const Call& call) : tracer_(tracer), call_(call) {
    if (tracer_ != nullptr) [[unlikely]]
      start_ = Clock::now();
  }
  TracedWait(const TracedWait&) = delete;
  TracedWait& operator=(const TracedWait&) = delete;
  ~TracedWait() {
    if (tracer_ != nullptr) [[unlikely]]
      record();
  }

 private:
  void record() const;

  Tracer* tracer_;
  const Call& call_;
  Clock::time_point start_;
};

/// Collective, as the whole job closes. Rank 0 writes the timeline of all hosts.
void collect_trace(Tracer& tracer, const Communicator& world);

}  // namespace tutti::detail
