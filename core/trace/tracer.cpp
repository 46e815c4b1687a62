#include "core/trace/tracer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "core/base/descriptor.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/wire.h"
#include "core/trace/span.h"

namespace tutti::detail {

std::atomic<bool> is_tracing = false;

namespace {

/// The most recent are kept, so that a long run's memory and file stay bounded.
constexpr std::size_t kMostEvents = 200000;
constexpr std::size_t kLastCalls = 16;

/// The tracers that write timelines. Spans know no job, so they go to all.
struct Registry {
  std::mutex mutex;
  std::vector<Tracer*> tracers;
};

/// Never freed, so that it outlasts communicators in static objects.
Registry& registry() {
  static Registry* const instance = [] {
    std::atexit([] {
      const std::lock_guard lock(registry().mutex);
      for (Tracer* tracer : registry().tracers) tracer->write_own_part();
    });
    return new Registry;
  }();
  return *instance;
}

std::uint64_t calendar_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

thread_local const char* innermost_span = nullptr;

int this_thread() {
  thread_local const int number = ::gettid();
  return number;
}

}  // namespace

void TraceSpan::begin(const char* name, std::int64_t index) noexcept {
  if (name == innermost_span) return;
  name_ = name;
  outer_name_ = std::exchange(innermost_span, name);
  index_ = index;
  start_ = Clock::now();
}

void TraceSpan::record() const noexcept {
  innermost_span = outer_name_;
  const std::lock_guard lock(registry().mutex);
  for (Tracer* tracer : registry().tracers) {
    tracer->add_span(name_, start_, index_ < 0 ? "" : std::to_string(index_));
  }
}

std::string Tracer::request() { return pack(env_text("TUTTI_TRACE").value_or(""), calendar_now()); }

std::shared_ptr<Tracer> Tracer::create(const std::vector<std::string>& requests, int rank,
                                       const JobInfo& job) {
  std::string path;
  std::uint64_t birth = UINT64_MAX;
  for (const std::string& request : requests) {
    WireReader reader(request);
    const auto requested = reader.next<std::string>();
    if (path.empty()) path = requested;
    birth = std::min(birth, reader.next<std::uint64_t>());
  }
  if (path.empty() && !is_logged(LogLevel::Info)) return nullptr;
  return std::make_shared<Tracer>(path, birth, rank, job);
}

Tracer::Tracer(std::string path, std::uint64_t birth, int rank, JobInfo job)
    : path_(std::move(path)),
      birth_(birth),
      origin_(Clock::now() - std::chrono::nanoseconds(calendar_now() - birth)),
      rank_(rank),
      job_(std::move(job)),
      is_recording_(!path_.empty()) {
  if (!is_recording_) return;
  // Better to learn of a bad path now than after the run.
  if (rank_ == 0 && !Descriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666))) {
    log(LogLevel::Warning, fmt::format("cannot write the trace to {} (TUTTI_TRACE): {}", path_,
                                       std::generic_category().message(errno)));
  }
  const std::lock_guard lock(registry().mutex);
  registry().tracers.push_back(this);
  is_tracing = true;
}

Tracer::~Tracer() {
  write_own_part();
  const std::lock_guard lock(registry().mutex);
  std::erase(registry().tracers, this);
  is_tracing = !registry().tracers.empty();
}

void Tracer::note_call(std::string line) {
  const std::lock_guard lock(mutex_);
  if (last_calls_.size() == kLastCalls) last_calls_.pop_front();
  last_calls_.push_back(std::move(line));
}

void Tracer::add_async(const char* name, Clock::time_point start, std::string detail) {
  add(name, start, 0, std::move(detail));
}

void Tracer::add_wait(const char* name, Clock::time_point start, std::string detail) {
  add_span(name, start, std::move(detail));
  const std::lock_guard lock(mutex_);
  waiting_ += Clock::now() - start;
}

void Tracer::add_span(const char* name, Clock::time_point start, std::string detail) {
  add(name, start, this_thread(), std::move(detail));
}

void Tracer::add(const char* name, Clock::time_point start, int thread, std::string detail) {
  const Clock::time_point end = Clock::now();
  if (process_.is_inherited()) return;
  const std::lock_guard lock(mutex_);
  if (!is_recording_) return;
  if (events_.size() == kMostEvents) {
    events_.pop_front();
    ++dropped_;
  }
  events_.push_back({name, start - origin_, end - start, thread, std::move(detail)});
}

void Tracer::job_failed(const Error& error) noexcept try {
  std::string text;
  {
    const std::lock_guard lock(mutex_);
    for (const std::string& call : std::exchange(last_calls_, {})) text += '\n' + call;
  }
  if (!text.empty()) {
    write_line(STDERR_FILENO, fmt::format("tutti: the last calls of rank {}:{}", rank_, text));
  }
  add_span("failure", Clock::now(), error.what());
  write_own_part();
} catch (const std::bad_alloc&) {
  log(LogLevel::Warning, "out of memory for the timeline");
}

std::optional<TracePart> Tracer::take_part() {
  if (process_.is_inherited()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_recording_, false)) return std::nullopt;
  std::string host = job_.ranks[rank_].host_name;
  if (dropped_ > 0) host += fmt::format(" (without its first {} events)", dropped_);
  return TracePart{rank_, waiting_.count(), Seconds(Clock::now() - began_).count(),
                   format_events(rank_, host, std::exchange(events_, {}))};
}

void Tracer::write_own_part() noexcept try {
  if (std::optional<TracePart> own = take_part()) write({*std::move(own)});
} catch (const std::bad_alloc&) {
  log(LogLevel::Warning, "out of memory for the timeline");
}

void Tracer::write(const std::vector<TracePart>& parts) const noexcept {
  try {
    const std::vector<TracePart> present = merge_into_file(path_, birth_, parts);
    const auto is_neighbour = [&](const RankInfo& rank) {
      return rank.host == job_.ranks[rank_].host;
    };
    const auto neighbours_present = std::count_if(
        present.begin(), present.end(),
        [&](const TracePart& part) { return is_neighbour(job_.ranks.at(part.rank)); });
    // The host's last rank to write speaks for all.
    if (neighbours_present < std::count_if(job_.ranks.begin(), job_.ranks.end(), is_neighbour))
      return;
    const bool is_whole = present.size() == job_.ranks.size();
    write_line(
        STDERR_FILENO,
        fmt::format("tutti: wrote the timeline of {} of {} ranks to {}{}\n{}", present.size(),
                    job_.ranks.size(), path_,
                    is_whole ? "" : ". For all hosts in one file, call close() on the world.",
                    summarise(present)));
  } catch (const std::exception& error) {
    log(LogLevel::Warning, cause_of(error));
  }
}

}  // namespace tutti::detail
