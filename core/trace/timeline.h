// The trace file, in the JSON format that Perfetto and chrome://tracing open.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include <tutti/options.h>

namespace tutti::detail {

struct TraceEvent {
  const char* name = nullptr;
  /// Since the job began.
  Seconds start{0};
  Seconds duration{0};
  /// 0 for an async call, which belongs to no thread.
  int thread = 0;
  std::string detail;
};

/// One rank's share of the file.
struct TracePart {
  int rank = 0;
  double waiting_seconds = 0;
  double total_seconds = 0;
  std::string events = {};
};

std::string format_events(int rank, const std::string& host, const std::deque<TraceEvent>& events);

/// Adds `parts` to what other ranks of `job` have written to `path`, or replaces another job's
/// file. Each call leaves valid JSON. Returns all ranks that the file now has, without events.
std::vector<TracePart> merge_into_file(const std::string& path, std::uint64_t job,
                                       const std::vector<TracePart>& parts);

/// A table of the ranks' waiting, and who the straggler is.
std::string summarise(const std::vector<TracePart>& parts);

}  // namespace tutti::detail
