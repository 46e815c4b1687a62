#include "core/comm/group.h"

#include <new>

#include "core/base/fail.h"
#include "core/comm/arguments.h"
#include "core/comm/live_engines.h"
#include "core/comm/tracing.h"
#include "core/comm/watchdog.h"
#include "core/device/device.h"
#include "core/transport/mismatch.h"

namespace tutti::detail {
namespace {

JobInfo info_of(const JobInfo& job, const RankMap& rank_map) {
  if (rank_map.id == 0) return job;
  JobInfo info{
      .launcher = job.launcher, .master_address = job.master_address, .generation = job.generation};
  for (const int member : rank_map.members) info.ranks.push_back(job.ranks[member]);
  number_hosts(info);
  return info;
}

}  // namespace

// Lifetime.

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
      info_(info_of(job_->settings().info, counters_->rank_map)) {}

Group::~Group() {
  if (std::uncaught_exceptions() > exceptions_at_birth_) {
    release("left with an exception", unwinding_cause());
  } else {
    release("left");
  }
}

void Group::connect() {
  reserve_standard_descriptors();
  try {
    job_->control().membership().enter(counters_);
    connection_ = job_->settings().connect(*job_, rank_map());
    // This is also a barrier: nobody leaves before all can hear it.
    const auto requests = job_->all_gather_in(rank_map())(Tracer::request());
    if (is_world()) job_->set_tracer(Tracer::create(requests, rank_map().rank, info_));
    info_.backend = connection_.backend;
    engine_.emplace(*job_, connection_, *counters_);
  } catch (...) {
    job_->control().failure().report_current_exception("setting up its backend");
    connection_.abort();
    throw Error(job_->control().failure().error());
  }
}

void Group::release(std::string_view how, std::string_view cause) noexcept {
  if (!job_) return;
  if (engine_) engine_->stop();
  job_->control().membership().leave(rank_map().id, how, cause);
  job_->control().set_up().forget(rank_map().id);
  connection_.device_path.reset();
  connection_.transport.reset();
  job_->control().linger().close_unused();
  job_.reset();
  tenure_.end();
}

bool Group::retire() {
  abort({ErrorKind::RankLost, "the job has regrouped. Use the communicator that regroup() gave."});
  for_device_paths(*job_, &DevicePath::retire);
  const bool has_met_silence = job_->control().has_met_silence();
  release("regrouped");
  return has_met_silence;
}

void Group::close(const Call& barrier, const Communicator& handle) {
  if (is_inherited()) return;
  const Turns::Turn turn = take_turn(barrier);
  if (!job_ || job_->control().membership().has_left_job()) return;
  try {
    engine_->wait_for_all();
    if (connection_.device_path) connection_.device_path->flush();
    check_all_received(barrier.options);
    run(barrier);
    if (job_->tracer() != nullptr && is_world()) collect_trace(*job_->tracer(), handle);
  } catch (...) {
    release("closed its communicator");
    throw;
  }
  release("closed its communicator");
}

/// A small send succeeds without its receive, so its loss would otherwise go unnoticed.
void Group::check_all_received(const CallOptions& options) {
  const std::vector<int>& members = rank_map().members;
  const int size = rank_map().size();
  std::vector<std::uint64_t> sent(size);
  std::vector<std::uint64_t> due(size);
  const auto received_from = [&](int peer) {
    return counters_->completed[CallCounters::receives_from(peer)].load();
  };
  std::int64_t unmatched = 0;
  for (int peer = 0; peer < size; ++peer) {
    sent[peer] = counters_->made[CallCounters::sends_to(peer)];
    unmatched += static_cast<std::int64_t>(sent[peer] - received_from(peer));
  }
  // No rank has received more than was sent to it, so the total tells. That spares a large group
  // the all-to-all, which would open a link between every pair.
  Call total = CallMaker(rank_map(), options).all_reduce({&unmatched, 1}, Op::Sum);
  total.purpose = Purpose::Close;
  run(total);
  if (unmatched == 0) return;

  Call swap = CallMaker(rank_map(), options).all_to_all(sent, due);
  swap.purpose = Purpose::Close;
  run(swap);
  for (int peer = 0; peer < size; ++peer) {
    const std::uint64_t received = received_from(peer);
    if (received == due[peer]) continue;
    job_->control().failure().report(
        unreceived(members[peer], members[rank_map().rank], due[peer] - received));
  }
}

// Failure.

void Group::abort(const Error& error) {
  if (!job_ || is_inherited()) return;
  job_->control().failure().report(error);
  engine_->fail_calls();
}

void Group::cancel(const Error& reason) {
  if (job_ && !is_inherited()) engine_->cancel_calls(reason);
}

void Group::abort_with_current_exception(const Call& call) {
  if (!job_ || is_inherited()) throw;
  job_->report_current_exception(call);
  throw_failure();
}

void Group::throw_failure() {
  engine_->fail_calls();
  throw Error(engine_->failure());
}

void Group::check_usable() {
  if (is_inherited()) {
    fail(ErrorKind::InvalidState, "a forked child cannot use its parent's communicator.");
  }
  if (!job_) {
    fail(ErrorKind::InvalidState, "this communicator is closed. Make no call after close().");
  }
  if (job_->control().membership().has_left_job()) {
    fail(ErrorKind::InvalidState,
         "the program is exiting, and MPI has been finalised. Make this call before main returns.");
  }
  if (job_->control().failure().has_happened()) throw_failure();
}

const std::shared_ptr<Job>& Group::job() {
  check_usable();
  return job_;
}

const Connection& Group::connection() {
  check_usable();
  return connection_;
}

// Calls.

Turns::Turn Group::take_turn(const Call& call) {
  if (is_inherited()) check_usable();
  return {turns_, call};
}

/// If this refuses the call, it was not counted.
void Group::number(Pending& pending) {
  check_usable();
  Call& call = pending.call;
  const int queue = CallCounters::queue_of(call);
  call.divisor = rank_map().size();
  call.sequence = (call.selects() ? counters_->completed : counters_->made)[queue].load(
      std::memory_order_relaxed);
  if (call.purpose == Purpose::Send) {
    job_->control().membership().check_departures(rank_map(), call);
    check_usable();
  }
  tenure_.on_start(pending);
  if (!call.is_on_cpu()) {
    if (!connection_.device_path) {
      fail(ErrorKind::Unavailable, "{} was given GPU memory, but this rank has no GPU: {}.",
           name_of(call), why_no_gpu());
    }
    pending.device_call = connection_.device_path->begin(call);
  }
  if (!call.selects()) counters_->made[queue].store(call.sequence + 1, std::memory_order_relaxed);
  if (Tracer* tracer = job_->tracer()) trace_start(*tracer, pending);
}

void Group::run(const Call& call) try {
  const Turns::Turn turn = take_turn(call);
  Pending pending(call);
  pending.call.is_blocking = true;
  number(pending);
  const TracedWait traced(job_->tracer(), pending.call);
  engine_->run(pending);
  conclude(pending);
} catch (const std::bad_alloc&) {
  abort_with_current_exception(call);
}

void Group::prepare_for_async(const Call& call, bool in_background) {
  try {
    engine_->prepare_for_async(in_background);
  } catch (...) {
    abort_with_current_exception(call);  // The others must not wait for this rank.
  }
}

void Group::start(Pending& pending) {
  const Turns::Turn turn = take_turn(pending.call);
  check_usable();
  prepare_for_async(pending.call, pending.call.options.background);
  number(pending);
  engine_->submit(pending);
}

bool Group::wait(Pending& pending, std::optional<Seconds> limit) {
  if (pending.is_running()) {
    if (is_inherited()) check_usable();
    const TracedWait traced(job_->tracer(), pending.call);
    engine_->wait(pending, limit);
    if (pending.is_running()) return false;
  }
  conclude(pending);
  return true;
}

bool Group::test(Pending& pending) {
  if (pending.is_running()) {
    if (is_inherited()) check_usable();
    engine_->poll(pending);
    if (pending.is_running()) return false;
  }
  conclude(pending);
  return true;
}

void Group::on_done(Pending& pending, std::function<void(const Error*)> callback) {
  if (is_inherited()) check_usable();
  if (pending.on_done) fail(ErrorKind::InvalidState, "this call has a callback already.");
  if (pending.is_running()) prepare_for_async(pending.call, true);
  pending.on_done = std::move(callback);
  auto none = Pending::Callback::None;
  if (pending.callback.compare_exchange_strong(none, Pending::Callback::Set)) {
    return engine_->move_to_background();
  }
  while (pending.is_running()) std::this_thread::yield();  // That is the driver's very next store.
  pending.on_done(pending.state == Pending::State::Failed ? &engine_->failure() : nullptr);
}

void Group::conclude(Pending& pending) {
  if (pending.stall && job_) end_stall(*job_, pending.stall);
  if (pending.state == Pending::State::Failed) throw Error(engine_->failure());
  if (turns_.have_collided() && job_) throw_failure();  // It may have met another thread's call.
  if (const std::unique_ptr<DeviceCall> device_call = std::move(pending.device_call)) {
    device_call->finish();
  }
  tenure_.on_completion(pending);
}

}  // namespace tutti::detail
