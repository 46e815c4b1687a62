#include "backends/cuda/nccl_channel.h"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "backends/cuda/nccl_collectives.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/base/threads.h"
#include "core/device/cuda/launch.h"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kIdlePoll = 100ms;
/// NCCL's errors name no rank. A lost peer or a mismatch is their usual cause, and shows this soon.
constexpr Seconds kWaitForBetterCause(0.5);
/// A caller that waits for its call knows more about it, and so gets to report a timeout first.
constexpr Seconds kHeadStartOfCaller(1);
/// An aborted kernel may hand its peers wrong data. They must hear of the failure before that.
constexpr auto kHeadStartOfBadNews = 100ms;
/// For finalising and aborting, both of which can depend on peers.
constexpr Seconds kLongestEnding(10);

}  // namespace

NcclChannel::NcclChannel(Settings settings, ControlPlane& control)
    : settings_(std::move(settings)), control_(&control) {}

// Callers.

void NcclChannel::add(std::shared_ptr<Ticket> ticket) {
  const std::lock_guard lock(mutex_);
  if (is_closing_) has_failed_ = true;  // Only a failure closes it with calls to come.
  if (has_failed_) return;
  if (!has_started_) {
    start_thread("tutti-nccl", [self = shared_from_this()] { self->run(); }).detach();
    has_started_ = true;
  }
  tickets_.push_back(std::move(ticket));
}

bool NcclChannel::has_started() {
  const std::lock_guard lock(mutex_);
  return has_started_;
}

bool NcclChannel::accept(Ticket& ticket) {
  if (!ticket.is_queued) return false;
  const std::lock_guard lock(mutex_);
  return ticket.is_accepted = !has_failed_;
}

/// Whether a caller believes in a result that the GPU is not known to have delivered.
bool NcclChannel::has_promises() const {
  return std::ranges::any_of(tickets_,
                             [](const auto& ticket) { return ticket->is_accepted.load(); });
}

void NcclChannel::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return has_failed_ || !has_promises(); });
}

void NcclChannel::close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closing_, true)) return;
  changed_.notify_all();
  const bool has_ended =
      changed_.wait_for(lock, kLongestEnding, [&] { return has_ended_ || !has_started_; });
  lock.unlock();
  const std::lock_guard control_lock(control_mutex_);
  control_ = nullptr;
  if (!has_ended) {
    log(LogLevel::Warning, "NCCL does not shut down; its communicator is left behind");
  }
}

// The launcher.

void NcclChannel::launch(Ticket& ticket, const std::function<void()>& meanwhile) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kBusyPoll, [&] { return has_joined_ || has_failed_; })) {
    lock.unlock();
    meanwhile();
    lock.lock();
  }
  if (has_failed_ || launchers_error_) return;
  is_launching_ = true;
  if (running_++ == 0) stall_ = Stopwatch();
  if (is_dozing_) changed_.notify_all();
  lock.unlock();

  try {
    comm_->set_while_launching(&meanwhile);
    queue(ticket);
  } catch (...) {
    report_current_exception();
  }
  lock.lock();
  is_launching_ = false;
  if (has_failed_) changed_.notify_all();
}

void NcclChannel::queue(Ticket& ticket) {
  NcclComm& comm = *comm_;
  const Call& call = ticket.call;
  ticket.inputs_ready().precede(comm.stream());
  if (!call.is_message()) {
    queue_collective(comm, call, settings_.reproducible);
  } else {
    comm.call([&] {
      comm.send(call.input_bytes().data(), call.input.size_bytes(), call.root);
      comm.receive(call.output_bytes().data(), call.output.size_bytes(), call.root);
    });
  }
  ticket.outputs_ready().record(comm.stream());
  ticket.is_queued = true;
}

bool NcclChannel::poll() noexcept try {
  std::unique_lock lock(mutex_);
  while (running_ > 0) {
    const std::shared_ptr<Ticket> oldest = tickets_.front();
    const bool had_inputs = oldest->has_inputs;
    lock.unlock();
    const bool is_done = oldest->is_queued && oldest->outputs_ready().reached();
    if (!is_done && !had_inputs) oldest->has_inputs = oldest->inputs_ready().reached();
    lock.lock();
    if (running_ == 0) break;  // It was aborted.
    if (is_done || !had_inputs) stall_ = Stopwatch();
    if (!is_done) return true;
    oldest->is_agreed = true;
    tickets_.pop_front();
    --running_;
    changed_.notify_all();
  }
  return false;
} catch (...) {
  report_current_exception();
  return false;
}

void NcclChannel::report_current_exception() noexcept {
  const std::lock_guard lock(mutex_);
  if (!launchers_error_) launchers_error_ = std::current_exception();
  changed_.notify_all();
}

// The watchdog.

void NcclChannel::run() noexcept {
  std::optional<gpu::DeviceScope> scope;
  try {
    scope.emplace(settings_.device);
    join();
    watch();
    comm_->finish([this] { check_job(); });
  } catch (const std::exception& error) {
    give_up(error);
    abort();
  }
  comm_.reset();
  scope.reset();
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  changed_.notify_all();
}

// Each caller's own deadline covers these waits, and names the late rank's call.
void NcclChannel::join() {
  gpu::load_all_kernels(settings_.device);  // Later, a load could wait for NCCL's kernels.

  ncclUniqueId id{};
  std::string mine;
  if (group().rank == 0) mine.assign(make_nccl_id().internal, sizeof id.internal);
  // The id needs a set-up exchange of its own, as another thread than the caller's asks for it.
  RankMap exchange = group();
  exchange.id += std::uint64_t{1} << 32;
  {
    const std::lock_guard lock(control_mutex_);
    if (control_ == nullptr) fail(ErrorKind::InvalidState, "the communicator is closed.");
    control_->set_up().all_gather(exchange, mine, kForever)[0].copy(id.internal,
                                                                    sizeof id.internal);
  }
  comm_.emplace(NcclComm::Member{id, group().rank, group().size(), settings_.device});
  comm_->join([this] { check_job(); });

  const std::lock_guard lock(mutex_);
  has_joined_ = true;
  changed_.notify_all();
}

void NcclChannel::watch() {
  while (true) {
    std::unique_lock lock(mutex_);
    const auto is_over = [&] { return is_closing_ && tickets_.empty() && !is_launching_; };
    is_dozing_ = running_ == 0 && !is_closing_;
    changed_.wait_for(lock, is_dozing_ ? kIdlePoll : kBusyPoll, [&] {
      return is_over() || launchers_error_ || (is_dozing_ && (running_ > 0 || is_closing_));
    });
    is_dozing_ = false;
    if (launchers_error_) std::rethrow_exception(launchers_error_);
    const bool ends = is_over();
    const bool is_busy = running_ > 0;
    lock.unlock();

    check_job();
    if (ends) return;
    if (!is_busy) continue;
    comm_->check_health();
    check_oldest_call();
  }
}

void NcclChannel::check_oldest_call() {
  std::unique_lock lock(mutex_);
  if (running_ == 0) return;
  const std::shared_ptr<Ticket> oldest = tickets_.front();
  const Seconds waited = stall_.elapsed();
  lock.unlock();

  const std::lock_guard control_lock(control_mutex_);
  if (control_ == nullptr) return;
  control_->membership().check_departures(group(), oldest->call);
  const Seconds timeout = oldest->call.options.timeout.value_or(settings_.timeout);
  if (waited > timeout + (oldest->is_accepted ? Seconds(0) : kHeadStartOfCaller) &&
      !control_->failure().has_happened()) {
    report_timeout(oldest->call, timeout);
  }
}

/// Needs `control_mutex_` held.
void NcclChannel::report_timeout(const Call& call, Seconds timeout) {
  const std::vector<std::optional<StallProbe::Answer>> answers =
      control_->stall_probe().ask_all(group());
  std::vector<int> peers;
  std::vector<int> late;
  for (int peer = 0; peer < group().size(); ++peer) {
    if (peer == group().rank || (call.is_message() && peer != call.root)) continue;
    peers.push_back(group().members[peer]);
    if (!call.is_message() && answers[peer] && answers[peer]->collectives_made <= call.sequence) {
      late.push_back(peers.back());
    }
  }
  std::ranges::sort(peers);
  std::ranges::sort(late);
  const int self = group().members[group().rank];
  if (!late.empty()) {
    return control_->failure().report(
        {ErrorKind::Timeout,
         fmt::format("{} did not arrive within {:g} s\n  the GPU of rank {} waits in {}\nLook at "
                     "what holds it up, or raise TUTTI_TIMEOUT.",
                     name_ranks(late), timeout.count(), self, describe(call)),
         late});
  }
  control_->failure().report(
      {ErrorKind::Timeout,
       fmt::format("the GPU of rank {} has waited {:g} s for {} in\n  {}\nAll ranks must call "
                   "their groups in the same order. If they do, look at what holds their GPUs or "
                   "the network up, or raise TUTTI_TIMEOUT.",
                   self, timeout.count(), name_ranks(peers), describe(call)),
       peers});
}

void NcclChannel::check_job() {
  const std::lock_guard lock(control_mutex_);
  if (control_ == nullptr) fail(ErrorKind::InvalidState, "the communicator is closed.");
  control_->failure().check();
}

/// Fails the job, and defers the failure before the abort lets waits for the GPU end.
void NcclChannel::give_up(const std::exception& error) {
  const std::lock_guard control_lock(control_mutex_);
  std::unique_lock lock(mutex_);
  if (control_ == nullptr || (is_closing_ && tickets_.empty())) {  // No result is at stake.
    has_failed_ = true;
    changed_.notify_all();
    return log(LogLevel::Debug, cause_of(error));
  }
  lock.unlock();
  for (Stopwatch waited;
       !control_->failure().has_happened() && waited.elapsed() < kWaitForBetterCause;) {
    std::this_thread::sleep_for(kBusyPoll);
  }
  const int self = group().members[group().rank];
  try {
    control_->failure().report({ErrorKind::System,
                                fmt::format("rank {} failed on {}\n{}", self,
                                            to_string(settings_.device), cause_of(error)),
                                {self}});
  } catch (const std::bad_alloc&) {
    control_->failure().report_out_of_memory();
  }

  lock.lock();
  has_failed_ = true;
  changed_.notify_all();
  // The launcher's next polls may yet find that the GPU has delivered.
  if (!changed_.wait_for(lock, 4 * kBusyPoll, [&] { return !has_promises(); })) {
    gpu::defer_failure(settings_.device, std::make_exception_ptr(control_->failure().error()));
  }
}

void NcclChannel::abort() {
  std::unique_lock lock(mutex_);
  tickets_.clear();
  const bool has_kernels = std::exchange(running_, 0) > 0;
  lock.unlock();
  if (!comm_) return;
  if (has_kernels) std::this_thread::sleep_for(kHeadStartOfBadNews);
  comm_->abort();
  lock.lock();
  changed_.wait(lock, [&] { return !is_launching_; });
  lock.unlock();
  comm_->drain();
}

}  // namespace tutti::detail
