#include "backends/cuda/nccl_channel.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "backends/cuda/nccl_collectives.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/base/threads.h"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kBusyPoll = 5ms;
constexpr auto kIdlePoll = 100ms;
/// NCCL's errors name no rank. A lost peer or a mismatch is their usual cause, and shows this soon.
constexpr Seconds kWaitForBetterCause(0.5);
/// An aborted kernel may hand its peers wrong data. They must hear of the failure before that.
constexpr auto kHeadStartOfBadNews = 100ms;
/// For finalising and aborting, both of which can depend on peers.
constexpr Seconds kLongestEnding(10);

/// Whether the caller believes in a result that the GPU has not delivered.
bool is_promised(const std::shared_ptr<Ticket>& ticket) {
  try {
    return ticket->is_accepted && !ticket->outputs_ready.reached();
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

Ticket::Ticket(const Call& made, Device device)
    : call(made),
      input_counts(made.input_counts.begin(), made.input_counts.end()),
      output_counts(made.output_counts.begin(), made.output_counts.end()),
      inputs_ready(device),
      outputs_ready(device) {
  call.input_counts = input_counts;
  call.output_counts = output_counts;
  inputs_ready.record(call.options.stream);
}

std::shared_ptr<NcclChannel> NcclChannel::open(Settings settings, ControlPlane& control) {
  auto channel = std::make_shared<NcclChannel>(std::move(settings), control);
  start_thread("tutti-nccl", [channel] { channel->run(); }).detach();
  return channel;
}

NcclChannel::NcclChannel(Settings settings, ControlPlane& control)
    : settings_(std::move(settings)), control_(&control) {}

void NcclChannel::submit(std::shared_ptr<Ticket> ticket) {
  {
    const std::lock_guard lock(mutex_);
    tickets_.push_back(std::move(ticket));
  }
  changed_.notify_all();
}

bool NcclChannel::accept(Ticket& ticket) {
  if (!ticket.is_queued) return false;
  const std::lock_guard lock(mutex_);
  return ticket.is_accepted = !has_failed_;
}

void NcclChannel::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return tickets_.empty() || has_failed_; });
}

void NcclChannel::request_close() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
}

void NcclChannel::await_close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(was_awaited_, true)) return;
  const bool has_ended = changed_.wait_for(lock, kLongestEnding, [&] { return has_ended_; });
  lock.unlock();
  const std::lock_guard control_lock(control_mutex_);
  control_ = nullptr;
  if (!has_ended) {
    log(LogLevel::Warning, "NCCL does not shut down; its communicator is left behind");
  }
}

void NcclChannel::run() noexcept {
  std::optional<gpu::DeviceScope> scope;
  std::optional<NcclComm> comm;
  try {
    scope.emplace(settings_.device);
    const RankMap& joined = settings_.joined;
    comm.emplace(NcclComm::Member{agree_on_id(), joined.rank, joined.size(), settings_.device},
                 [this] { check_job(); });
    comm->join();
    serve(*comm);
    comm->finish();
  } catch (const std::exception& error) {
    give_up(error);
    if (running_ > 0) std::this_thread::sleep_for(kHeadStartOfBadNews);
  }
  comm.reset();
  scope.reset();
  const std::lock_guard lock(mutex_);
  tickets_.clear();
  has_ended_ = true;
  changed_.notify_all();
}

// Each caller's own deadline covers this wait, and names the late rank's call.
ncclUniqueId NcclChannel::agree_on_id() {
  ncclUniqueId id{};
  std::string mine;
  if (settings_.joined.rank == 0) mine.assign(make_nccl_id().internal, sizeof id.internal);
  const std::lock_guard lock(control_mutex_);
  if (control_ == nullptr) fail(ErrorKind::InvalidState, "the communicator is closed.");
  control_->set_up().all_gather(settings_.joined, mine, kForever)[0].copy(id.internal,
                                                                          sizeof id.internal);
  return id;
}

void NcclChannel::serve(NcclComm& comm) {
  Stopwatch since_watched;
  while (true) {
    std::unique_lock lock(mutex_);
    const auto has_news = [&] {
      return running_ < tickets_.size() || (is_closing_ && running_ == 0);
    };
    changed_.wait_for(lock, running_ > 0 ? kBusyPoll : kIdlePoll, has_news);
    const bool is_over = is_closing_ && tickets_.empty();
    const auto next = running_ < tickets_.size() ? tickets_[running_] : nullptr;
    lock.unlock();

    check_job();
    if (is_over) return;
    if (next) {
      queue(comm, *next);
      ++running_;
    }
    if (running_ == 0 || since_watched.elapsed() < kBusyPoll) continue;
    since_watched = Stopwatch();
    comm.check_health();
    watch_running_calls();
  }
}

void NcclChannel::queue(NcclComm& comm, Ticket& ticket) const {
  const Call& call = ticket.call;
  ticket.inputs_ready.precede(comm.stream());
  if (!call.is_message()) {
    queue_collective(comm, call, settings_.reproducible);
  } else {
    comm.group([&] {
      comm.send(call.input_bytes().data(), call.input.size_bytes(), 1 - comm.rank());
      comm.receive(call.output_bytes().data(), call.output.size_bytes(), 1 - comm.rank());
    });
  }
  ticket.outputs_ready.record(comm.stream());
  ticket.is_queued = true;
}

void NcclChannel::watch_running_calls() {
  std::unique_lock lock(mutex_);
  for (; running_ > 0 && tickets_.front()->outputs_ready.reached(); --running_) {
    tickets_.pop_front();
    stall_.reset();
    if (tickets_.empty()) changed_.notify_all();
  }
  if (running_ == 0) return;
  const std::shared_ptr<Ticket> oldest = tickets_.front();
  lock.unlock();

  // Until it is accepted, its caller watches it.
  if (!oldest->is_accepted || !oldest->inputs_ready.reached()) return;
  if (!stall_) stall_.emplace();
  const Call& call = oldest->call;
  const std::lock_guard control_lock(control_mutex_);
  if (control_ == nullptr) return;
  control_->membership().check_departures(settings_.group, call);
  const Seconds timeout = call.options.timeout.value_or(settings_.timeout);
  if (stall_->elapsed() < timeout) return;
  std::vector<int> peers = settings_.joined.members;
  const int self = peers[settings_.joined.rank];
  std::erase(peers, self);
  std::sort(peers.begin(), peers.end());
  control_->failure().report(
      {ErrorKind::Timeout,
       fmt::format("the GPU of rank {} has waited {:g} s for {} in\n  {}\nLook at what "
                   "holds their GPUs or the network up, or raise TUTTI_TIMEOUT.",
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
    return log(LogLevel::Debug, cause_of(error));
  }
  lock.unlock();
  for (Stopwatch waited;
       !control_->failure().has_happened() && waited.elapsed() < kWaitForBetterCause;) {
    std::this_thread::sleep_for(kBusyPoll);
  }
  const int self = settings_.joined.members[settings_.joined.rank];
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
  if (std::ranges::any_of(tickets_, is_promised)) {
    gpu::defer_failure(settings_.device, std::make_exception_ptr(control_->failure().error()));
  }
  changed_.notify_all();
}

}  // namespace tutti::detail
