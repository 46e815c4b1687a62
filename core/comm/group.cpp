#include "core/comm/group.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/base/threads.h"
#include "core/comm/arguments.h"
#include "core/comm/live_groups.h"
#include "core/comm/pacer.h"
#include "core/comm/watchdog.h"
#include "core/device/device.h"
#include "core/trace/tracer.h"
#include "core/transport/mismatch.h"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

/// A rank may finish a call and die while its last bytes are still on their way to the others.
constexpr Seconds kGrace(0.1);
/// The progress thread's. Some backends cannot wake it, and a caller may be waiting to take over.
constexpr std::chrono::microseconds kShortestNap = 50us;
constexpr std::chrono::microseconds kLongestNap = 1ms;

JobInfo info_of(const JobInfo& job, const RankMap& rank_map) {
  if (rank_map.id == 0) return job;
  JobInfo info{.launcher = job.launcher, .master_address = job.master_address};
  for (const int member : rank_map.members) info.ranks.push_back(job.ranks[member]);
  number_hosts(info);
  return info;
}

/// The exception in flight, as the other ranks should see it.
Error blame_self(const RankMap& rank_map, const std::string& activity) {
  const int rank = rank_map.members[rank_map.rank];
  const auto blame = [&](ErrorKind kind, const std::string& cause) {
    return Error(kind, fmt::format("rank {} failed in {}\n{}", rank, activity, cause), {rank});
  };
  try {
    throw;
  } catch (const Error& error) {
    return error.ranks().empty() ? blame(error.kind(), cause_of(error)) : error;
  } catch (...) {
    return blame(ErrorKind::System, current_cause());
  }
}

}  // namespace

std::shared_ptr<Group> Group::create(std::shared_ptr<Job> job, RankMap rank_map) {
  std::shared_ptr<Group> group(new Group(std::move(job), std::move(rank_map)), [](Group* self) {
    if (!self->is_inherited()) delete self;  // A forked child has neither its threads nor a say.
  });
  group->connect();
  return group;
}

Group::Group(std::shared_ptr<Job> job, RankMap rank_map)
    : job_(std::move(job)),
      counters_(std::make_shared<CallCounters>(std::move(rank_map))),
      info_(info_of(job_->settings().info, counters_->rank_map)),
      made_(counters_->completed.size()),
      queues_(counters_->completed.size()) {}

Group::~Group() {
  const bool is_unwinding = std::uncaught_exceptions() > exceptions_at_birth_;
  release(is_unwinding ? "left with an exception" : "left");
}

void Group::connect() {
  job_->monitor().enter(counters_);
  try {
    connection_ = job_->settings().connect(*job_, rank_map());
    // This is also a barrier: nobody leaves before all can hear it.
    const auto requests = job_->all_gather_in(rank_map())(Tracer::request());
    if (is_world()) job_->tracer() = Tracer::create(requests, rank_map().rank, info_);
    tracer_ = job_->tracer();
  } catch (...) {
    job_->monitor().fail(blame_self(rank_map(), "setting up its backend"));
    throw Error(job_->monitor().failure());
  }
  info_.backend = connection_.backend;
  add_live_group(*this);
}

void Group::release(const char* how) noexcept {
  if (!job_) return;
  if (progress_thread_.joinable()) {
    {
      const std::lock_guard lock(inbox_mutex_);
      is_stopping_ = true;
    }
    work_arrived_.notify_one();
    progress_thread_.join();
  }
  remove_live_group(*this);
  if (connection_.transport && job_->monitor().has_failed()) fail_calls();
  job_->monitor().leave(rank_map().id, how);
  connection_.device_path.reset();
  connection_.transport.reset();
  tracer_.reset();
  job_.reset();
}

void Group::close(const Call& barrier, const Communicator& handle) {
  if (!job_ || is_inherited() || job_->monitor().has_left()) return;
  try {
    {
      const std::unique_lock lock = take_over();
      for (drain_inbox(); !busy_queues_.empty();) drive_until_done(*busy_queues_.front()->last);
    }
    if (connection_.device_path) connection_.device_path->flush();
    check_all_received(barrier.options);
    run(barrier);
    if (tracer_ && is_world()) tracer_->collect(handle);
  } catch (...) {
    release("closed its communicator");
    throw;
  }
  release("closed its communicator");
}

/// A small send succeeds without its receive, so its loss would otherwise go unnoticed.
void Group::check_all_received(const CallOptions& options) {
  const int size = rank_map().size();
  std::vector<std::uint64_t> sent(size);
  std::vector<std::uint64_t> due(size);
  for (int peer = 0; peer < size; ++peer) sent[peer] = made_[CallCounters::sends_to(peer)];
  Call swap = CallMaker(rank_map(), options).all_to_all(sent, due);
  swap.purpose = Purpose::Close;
  run(swap);
  for (int peer = 0; peer < size; ++peer) {
    const std::uint64_t received = made_[CallCounters::receives_from(peer)];
    if (received == due[peer]) continue;
    job_->monitor().fail(unreceived(rank_map().members[peer], rank_map().members[rank_map().rank],
                                    due[peer] - received));
  }
}

void Group::abort(const Error& error) {
  if (!job_ || is_inherited()) return;
  job_->monitor().fail(error);
  const std::unique_lock lock = take_over();
  fail_calls();
}

void Group::abort_with_current_exception(const std::string& activity) {
  abort(blame_self(rank_map(), activity));
  throw Error(*failure_);
}

void Group::check_usable() {
  if (is_inherited()) {
    fail(ErrorKind::InvalidState, "a forked child cannot use its parent's communicator.");
  }
  if (!job_)
    fail(ErrorKind::InvalidState, "this communicator is closed. Make no call after close().");
  if (job_->monitor().has_left()) {
    fail(ErrorKind::InvalidState,
         "the program is exiting, and MPI has been finalised. Make this call before main returns.");
  }
  if (job_->monitor().has_failed()) {
    abort(job_->monitor().failure());
    throw Error(*failure_);
  }
}

const std::shared_ptr<Job>& Group::job() {
  check_usable();
  return job_;
}

const Connection& Group::connection() {
  check_usable();
  return connection_;
}

void Group::number(Pending& pending) {
  check_usable();
  Call& call = pending.call;
  call.divisor = rank_map().size();
  call.sequence = made_[CallCounters::queue_of(call)];
  if (call.purpose == Purpose::Send) {
    job_->monitor().check_departures(rank_map(), call);
    check_usable();
  }
  if (!call.is_on_cpu()) {
    if (!connection_.device_path) {
      fail(ErrorKind::Unavailable, "{} was given GPU memory, but this rank has no GPU: {}.",
           name_of(call), why_no_gpu());
    }
    pending.device_call = connection_.device_path->begin(call);
  }
  ++made_[CallCounters::queue_of(call)];
  counters_->entered_collectives.store(collectives_made(), std::memory_order_relaxed);
  if (tracer_) pending.traced_since = tracer_->enter(call);
}

void Group::run(const Call& call) {
  Pending pending(call);
  pending.call.is_blocking = true;
  number(pending);
  const TracedWait traced(tracer_.get(), pending.call);
  {
    const std::unique_lock lock = take_over();
    drain_inbox();
    enqueue(pending);
    drive_until_done(pending);
  }
  conclude(pending);
}

void Group::start(Pending& pending) {
  check_usable();
  halt_all_groups_at_exit();
  const Driving driving = connection_.transport->driving();
  if (driving == Driving::ByOwnCaller) only_driver_ = std::this_thread::get_id();
  const bool uses_thread = driving == Driving::ByThread && !is_halted_;
  if (uses_thread && !progress_thread_.joinable()) {
    progress_thread_ = start_thread("tutti-progress", [this] { run_progress_thread(); });
  }
  number(pending);
  {
    const std::lock_guard lock(inbox_mutex_);
    inbox_.push_back(&pending);
    has_submitted_ = true;
  }
  if (uses_thread) {
    work_arrived_.notify_one();
  } else {
    try_advance();
  }
}

void Group::wait(Pending& pending) {
  if (pending.is_running()) {
    if (is_inherited()) check_usable();
    const TracedWait traced(tracer_.get(), pending.call);
    const std::unique_lock lock = take_over();
    drive_until_done(pending);
  }
  conclude(pending);
}

bool Group::test(Pending& pending) {
  if (pending.is_running()) {
    if (is_inherited()) check_usable();
    try_advance();
    advance_other_groups(*this);
  }
  if (pending.is_running()) {
    enforce_deadline(*job_, rank_map(), pending, moves_.load(std::memory_order_relaxed));
    return false;
  }
  conclude(pending);
  return true;
}

void Group::conclude(Pending& pending) {
  if (pending.stall && job_) end_stall(*job_, pending);
  if (pending.state == Pending::State::Failed) throw Error(*failure_);
  if (const std::unique_ptr<DeviceCall> device_call = std::move(pending.device_call)) {
    device_call->finish();
  }
}

/// The progress thread gives way within one of its short sleeps.
std::unique_lock<std::mutex> Group::take_over() {
  std::unique_lock lock(driver_, std::try_to_lock);
  if (lock) return lock;
  caller_drives_ = true;
  lock.lock();
  caller_drives_ = false;
  return lock;
}

void Group::run_progress_thread() {
  while (true) {
    {
      std::unique_lock lock(inbox_mutex_);
      work_arrived_.wait(lock, [&] { return is_stopping_ || has_thread_work(); });
    }
    if (is_stopping_) return;
    if (caller_drives_) {
      std::this_thread::sleep_for(100us);
      continue;
    }
    const std::lock_guard lock(driver_);
    thread_drives_ = true;
    // It shares a core with the computation that it is meant to overlap, so it never spins.
    std::chrono::microseconds nap = kShortestNap;
    while (has_thread_work() && !caller_drives_ && !is_stopping_) {
      if (advance()) {
        nap = kShortestNap;
        continue;
      }
      watch_peers();
      if (has_work_) sleep(std::exchange(nap, std::min(2 * nap, kLongestNap)));
    }
    thread_drives_ = false;
  }
}

/// The thread is parked and not joined: it may be queued behind another thread's long wait.
void Group::halt() {
  is_halted_ = true;
  while (thread_drives_) std::this_thread::sleep_for(kShortestNap);
}

bool Group::accepts_help() const {
  const std::thread::id only = only_driver_.load(std::memory_order_relaxed);
  return !is_halted_ && (only == std::thread::id() || only == std::this_thread::get_id());
}

bool Group::try_advance() {
  if (!has_submitted_ && !has_work_) return false;
  const std::unique_lock lock(driver_, std::try_to_lock);
  if (!lock) return false;
  if (advance()) return true;
  watch_peers();
  return false;
}

void Group::enqueue(Pending& pending) {
  Queue& queue = queues_[CallCounters::queue_of(pending.call)];
  if (queue.first == nullptr) busy_queues_.push_back(&queue);
  (queue.first == nullptr ? queue.first : queue.last->next) = &pending;
  queue.last = &pending;
}

void Group::drain_inbox() {
  if (!has_submitted_.load(std::memory_order_acquire)) return;
  const std::lock_guard lock(inbox_mutex_);
  for (Pending* pending : inbox_) enqueue(*pending);
  inbox_.clear();
  has_work_ = true;
  has_submitted_ = false;
}

bool Group::advance() {
  drain_inbox();
  bool must_fail = failure_.has_value();
  for (std::size_t index = 0; index < busy_queues_.size() && !must_fail;) {
    Queue& queue = *busy_queues_[index];
    try {
      advance(queue);
    } catch (...) {
      job_->monitor().fail(blame_self(rank_map(), describe(queue.first->call)));
      must_fail = true;
    }
    if (queue.first != nullptr) {
      ++index;
    } else {
      busy_queues_.erase(busy_queues_.begin() + index);
    }
  }
  if (must_fail) fail_calls();
  if (busy_queues_.empty()) has_work_.store(false, std::memory_order_relaxed);
  const std::uint64_t moves = connection_.transport->moves() + calls_completed_;
  if (moves == moves_.load(std::memory_order_relaxed)) return false;
  moves_.store(moves, std::memory_order_relaxed);
  grace_.reset();
  return true;
}

void Group::advance(Queue& queue) {
  while (Pending* pending = queue.first) {
    if (!pending->task) {
      Transport& transport = *connection_.transport;
      pending->task = pending->device_call ? pending->device_call->perform(transport)
                                           : transport.perform(pending->call);
    }
    if (!pending->task.poll()) return;
    pending->task = {};
    queue.first = pending->next;
    ++calls_completed_;
    if (tracer_) tracer_->finished(pending->call, pending->traced_since);
    counters_->completed[CallCounters::queue_of(pending->call)].store(pending->call.sequence + 1,
                                                                      std::memory_order_relaxed);
    pending->state.store(Pending::State::Done, std::memory_order_release);
  }
}

void Group::drive_until_done(Pending& pending) {
  Pacer pacer(job_->settings().is_crowded);
  while (true) {
    bool has_moved = advance();
    if (!pending.is_running()) break;
    if (!has_moved) {
      if (pacer.spin()) continue;
      has_moved = advance_other_groups(*this);
      watch_peers();
      if (!pending.is_running()) break;
      enforce_deadline(*job_, rank_map(), pending, moves_.load(std::memory_order_relaxed), made_);
    }
    if (has_moved) {
      pacer.reset();
    } else if (const auto limit = pacer.rest()) {
      sleep(*limit);
    }
  }
  advance_other_groups(*this);
}

void Group::sleep(std::chrono::nanoseconds limit) {
  try {
    connection_.transport->wait(limit);
  } catch (...) {
    job_->monitor().fail(blame_self(rank_map(), "waiting for its peers"));
    fail_calls();
  }
}

/// Called when nothing moves.
void Group::watch_peers() {
  Monitor& monitor = job_->monitor();
  if (!monitor.has_failed()) {
    for (const Queue* queue : busy_queues_)
      monitor.check_departures(rank_map(), queue->first->call);
    return;
  }
  if (!grace_) grace_.emplace();
  if (grace_->elapsed() > kGrace) fail_calls();
}

void Group::fail_calls() {
  if (!failure_) {
    failure_ = job_->monitor().failure();
    connection_.transport->abort();
    if (connection_.device_path) connection_.device_path->abort();
    if (tracer_) tracer_->job_failed(*failure_);
  }
  drain_inbox();
  for (Queue* queue : busy_queues_) {
    while (Pending* pending = queue->first) {
      queue->first = pending->next;
      pending->task = {};
      pending->state.store(Pending::State::Failed, std::memory_order_release);
    }
  }
  busy_queues_.clear();
  has_work_ = false;
}

}  // namespace tutti::detail
