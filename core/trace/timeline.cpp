#include "core/trace/timeline.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/base/descriptor.h"
#include "core/base/fail.h"

// The file's first line names the job and its last holds the ranks' totals, so a rank can add its
// events between them without reading the others'.

namespace tutti::detail {
namespace {

using nlohmann::json;

constexpr std::string_view kFooterStart = "\n],\"otherData\":";
constexpr std::size_t kLongestFooter = std::size_t{4} << 20;
/// Differences in waiting below this share of the run are noise.
constexpr double kStragglerShare = 0.02;

std::string as_json(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string read_at(const Descriptor& file, std::size_t offset, std::size_t size) {
  std::string text(size, '\0');
  text.resize(std::max<ssize_t>(0, ::pread(file.get(), text.data(), size, offset)));
  return text;
}

/// Gives where the events end, or 0 if the file is not this job's.
std::size_t read_totals(const Descriptor& file, const std::string& header,
                        std::vector<TracePart>& totals) {
  if (read_at(file, 0, header.size()) != header) return 0;
  const std::size_t size = ::lseek(file.get(), 0, SEEK_END);
  const std::size_t from = size - std::min(size, kLongestFooter);
  const std::string tail = read_at(file, from, size - from);
  const std::size_t footer = tail.rfind(kFooterStart);
  if (footer == tail.npos || !tail.ends_with("}\n")) return 0;
  const json data = json::parse(tail.begin() + footer + kFooterStart.size(), tail.end() - 2);
  for (const json& rank : data.at("ranks")) {
    totals.push_back({rank.at("rank"), rank.at("waiting_s"), rank.at("total_s")});
  }
  return from + footer;
}

std::string footer_of(const std::vector<TracePart>& totals) {
  json ranks = json::array();
  for (const TracePart& part : totals) {
    ranks.push_back({{"rank", part.rank},
                     {"waiting_s", part.waiting_seconds},
                     {"total_s", part.total_seconds}});
  }
  return fmt::format("{}{}}}\n", kFooterStart,
                     as_json({{"ranks", ranks}, {"summary", summarise(totals)}}));
}

}  // namespace

std::string format_events(int rank, const std::string& host, const std::deque<TraceEvent>& events) {
  std::string text =
      fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", rank,
                  as_json(fmt::format("rank {} on {}", rank, host)));
  std::size_t async_calls = 0;
  for (const TraceEvent& event : events) {
    const auto add = [&](char phase, Seconds time, const std::string& rest) {
      text += fmt::format(
          ",\n"
          R"({{"ph":"{}","name":"{}","pid":{},"tid":{},"ts":{:.3f}{}}})",
          phase, event.name, rank, event.thread, time.count() * 1e6, rest);
    };
    const std::string detail =
        event.detail.empty() ? ""
                             : fmt::format(R"(,"args":{{"detail":{}}})", as_json(event.detail));
    if (event.thread != 0) {
      add('X', event.start,
          fmt::format(R"(,"dur":{:.3f}{})", event.duration.count() * 1e6, detail));
    } else {
      const std::string id =
          fmt::format(R"(,"cat":"async","id2":{{"local":"{:#x}"}})", ++async_calls);
      add('b', event.start, id + detail);
      add('e', event.start + event.duration, id);
    }
  }
  return text;
}

std::vector<TracePart> merge_into_file(const std::string& path, std::uint64_t job,
                                       const std::vector<TracePart>& parts) {
  const std::string action = fmt::format("write the trace to {} (TUTTI_TRACE)", path);
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file) fail_errno(action, ErrorKind::Io);
  // A file system without locks leaves a small risk, which is better than no trace.
  TEMP_FAILURE_RETRY(::flock(file.get(), LOCK_EX));

  const std::string header = fmt::format(R"({{"job":"{}","traceEvents":[)", job);
  std::vector<TracePart> totals;
  std::size_t end = read_totals(file, header, totals);
  const auto append = [&](std::string_view text) {
    while (!text.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(::pwrite(file.get(), text.data(), text.size(), end));
      if (count < 0) fail_errno(action, ErrorKind::Io);
      text.remove_prefix(count);
      end += count;
    }
  };
  if (end == 0) append(header);
  for (const TracePart& part : parts) {
    append(totals.empty() ? "\n" : ",\n");
    append(part.events);
    totals.push_back({part.rank, part.waiting_seconds, part.total_seconds});
  }
  std::sort(totals.begin(), totals.end(),
            [](const TracePart& a, const TracePart& b) { return a.rank < b.rank; });
  append(footer_of(totals));
  if (::ftruncate(file.get(), end) != 0 && errno != EINVAL) fail_errno(action, ErrorKind::Io);
  return totals;
}

std::string summarise(const std::vector<TracePart>& parts) {
  std::string text = "  rank     waiting    of its time";
  for (const TracePart& part : parts) {
    text += fmt::format("\n  {:>4}  {:>8.3f} s  {:>11.1f} %", part.rank, part.waiting_seconds,
                        100 * part.waiting_seconds / part.total_seconds);
  }
  const auto [least, most] = std::minmax_element(
      parts.begin(), parts.end(),
      [](const TracePart& a, const TracePart& b) { return a.waiting_seconds < b.waiting_seconds; });
  const double gap = most->waiting_seconds - least->waiting_seconds;
  if (gap <= kStragglerShare * most->total_seconds) return text + "\nNo rank is a straggler.";
  return text +
         fmt::format("\nThe straggler is rank {}: rank {} waited {:.3f} s longer than it did.",
                     least->rank, most->rank, gap);
}

}  // namespace tutti::detail
