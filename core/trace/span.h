// Marking a stretch of work on the timeline that TUTTI_TRACE writes.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/base/internal.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {

/// Whether a job of this process writes a timeline.
TUTTI_INTERNAL extern std::atomic<bool> is_tracing;

/// Lasts as long as its scope. With no timeline it costs one load. A span directly inside one of
/// its own name is left out, so that a model has one "forward" and not one for each layer.
class TUTTI_INTERNAL TraceSpan {
 public:
  /// `name` is a literal. An `index` tells apart spans of one name, such as buckets.
  explicit TraceSpan(const char* name, std::int64_t index = -1) {
    if (is_tracing.load(std::memory_order_relaxed)) [[unlikely]]
      begin(name, index);
  }
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (name_ != nullptr) [[unlikely]]
      record();
  }

 private:
  void begin(const char* name, std::int64_t index) noexcept;
  void record() const noexcept;

  const char* name_ = nullptr;
  const char* outer_name_ = nullptr;
  std::int64_t index_ = -1;
  Clock::time_point start_;
};

}  // namespace tutti::detail
