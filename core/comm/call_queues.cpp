#include "core/comm/call_queues.h"

#include <utility>

#include "core/comm/pacer.h"
#include "core/comm/tracing.h"

namespace tutti::detail {
namespace {

/// A rank may finish a call and die while its last bytes are still on their way to the others.
constexpr Seconds kGrace(0.1);

}  // namespace

CallQueues::CallQueues(Job& job, const Connection& connection, CallCounters& counters)
    : job_(job), connection_(connection), counters_(counters), queues_(counters.made.size()) {
  busy_.reserve(queues_.size());
}

bool CallQueues::is_selecting(const Queue& queue) const {
  return &queue == &queues_[CallCounters::kSelecting];
}

const Call* CallQueues::holdup_of_callback() const {
  for (const Queue* queue : busy_) {
    for (const Pending* pending = queue->first; pending != nullptr; pending = pending->next) {
      if (pending->callback == Pending::Callback::Set)
        return is_selecting(*queue) ? &pending->call : &queue->first->call;
    }
  }
  return nullptr;
}

bool CallQueues::has_device_calls() const {
  for (const Queue* queue : busy_) {
    for (const Pending* pending = queue->first; pending != nullptr; pending = pending->next) {
      if (pending->device_call) return true;
    }
  }
  return false;
}

bool CallQueues::run_at_once(Pending& pending) {
  Transport& transport = *connection_.transport;
  const bool is_plain = !pending.device_call && job_.tracer() == nullptr;
  if (!is_empty() || failure_ || !is_plain || !transport.open(pending.call)) return false;
  for (Pacer pacer(job_.settings().is_crowded); !transport.try_to_finish(pending.call);) {
    if (!pacer.spin()) return false;
  }
  count_completion(pending.call);
  pending.state.store(Pending::State::Done, std::memory_order_release);
  return true;
}

void CallQueues::push(Pending& pending) {
  const Call& call = pending.call;
  Queue& queue = queues_[call.selects() ? CallCounters::kSelecting : CallCounters::queue_of(call)];
  if (queue.first == nullptr) busy_.push_back(&queue);
  (queue.first == nullptr ? queue.first : queue.last->next) = &pending;
  queue.last = &pending;
}

bool CallQueues::advance() {
  if (failure_) fail_calls();
  for (std::size_t index = 0; index < busy_.size();) {
    Queue& queue = *busy_[index];
    advance(queue);
    if (failure_) break;
    if (queue.first != nullptr) {
      ++index;
    } else {
      busy_.erase(busy_.begin() + index);
    }
  }
  const std::uint64_t now = connection_.transport->moves() + calls_completed_;
  if (now == moves()) return false;
  moves_.store(now, std::memory_order_relaxed);
  grace_.reset();
  return true;
}

void CallQueues::advance(Queue& queue) {
  const bool runs_all = is_selecting(queue);
  Pending* previous = nullptr;
  for (Pending* pending = queue.first; pending != nullptr;) {
    if (!poll(*pending)) {
      if (!runs_all || failure_) return;
      previous = std::exchange(pending, pending->next);
      continue;
    }
    (previous == nullptr ? queue.first : previous->next) = pending->next;
    if (queue.last == pending) queue.last = previous;
    finish(*std::exchange(pending, pending->next), Pending::State::Done);
  }
}

/// True once the call is done, and counted.
bool CallQueues::poll(Pending& pending) try {
  const Call& call = pending.call;
  if (call.root == kAnyRank) close_drained_peers();
  if (!pending.task) {
    Transport& transport = *connection_.transport;
    pending.task =
        pending.device_call ? pending.device_call->perform(transport) : transport.perform(call);
  }
  if (!pending.task.poll()) return false;
  if (Tracer* tracer = job_.tracer()) trace_end(*tracer, pending);
  count_completion(call);
  return true;
} catch (...) {
  job_.report_current_exception(pending.call);
  fail_calls();
  return false;
}

void CallQueues::count_completion(const Call& call) {
  ++calls_completed_;
  std::atomic<std::uint64_t>& completed =
      counters_.completed[call.sender != nullptr ? CallCounters::receives_from(*call.sender)
                                                 : CallCounters::queue_of(call)];
  completed.store(completed.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

void CallQueues::finish(Pending& pending, Pending::State state) {
  pending.task = {};
  using enum Pending::Callback;
  if (!pending.call.is_blocking && pending.callback.exchange(TooLate) == Set) {
    try {
      pending.on_done(state == Pending::State::Failed ? failure_.get() : nullptr);
    } catch (...) {
      job_.control().failure().report_current_exception("a call's callback");
    }
  }
  pending.state.store(state, std::memory_order_release);
}

int CallQueues::close_drained_peers() {
  const Membership& membership = job_.control().membership();
  if (!membership.has_departures()) return 0;
  const RankMap& rank_map = counters_.rank_map;
  Mailbox& mailbox = connection_.transport->mailbox();
  int closed = 0;
  for (int peer = 0; peer < rank_map.size(); ++peer) {
    if (!membership.has_sent_all(rank_map.id, rank_map.members[peer], mailbox.arrived(peer)))
      continue;
    mailbox.close(peer);
    ++closed;
  }
  return closed;
}

/// Receives may pass messages over, so one waits in vain only once all that was sent has arrived.
void CallQueues::check_departures(const Call& call) try {
  Membership& membership = job_.control().membership();
  if (!membership.has_departures()) return;
  Call waiting = call;
  if (call.root == kAnyRank) {
    if (close_drained_peers() < counters_.rank_map.size() - 1) return;
  } else if (call.purpose == Purpose::Receive) {
    // A message to GPU memory is never passed over, and may be complete only after it has arrived.
    waiting.sequence = call.is_on_cpu() ? connection_.transport->mailbox().arrived(call.root)
                                        : counters_.completed[CallCounters::queue_of(call)].load();
  }
  membership.check_departures(counters_.rank_map, waiting);
} catch (...) {
  job_.report_current_exception(call);
}

void CallQueues::watch_peers() {
  if (!job_.control().failure().has_happened()) {
    for (const Queue* queue : busy_) {
      for (const Pending* pending = queue->first; pending != nullptr;
           pending = is_selecting(*queue) ? pending->next : nullptr) {
        check_departures(pending->call);
      }
    }
    return;
  }
  if (!grace_) grace_.emplace();
  if (grace_->elapsed() > kGrace) fail_calls();
}

void CallQueues::sleep(std::chrono::nanoseconds limit) {
  try {
    connection_.transport->wait(limit);
  } catch (...) {
    job_.control().failure().report_current_exception("waiting for its peers");
    fail_calls();
  }
}

void CallQueues::cancel_calls(const Error& reason) {
  if (!failure_ && !job_.control().failure().has_happened()) {
    failure_ = std::make_shared<Error>(reason);
    connection_.abort();
  }
  fail_calls();
}

void CallQueues::fail_calls() {
  if (!failure_) {
    failure_ = job_.control().failure().share_error();
    connection_.abort();
    if (Tracer* tracer = job_.tracer()) tracer->job_failed(*failure_);
  }
  for (Queue* queue : busy_) {
    while (Pending* pending = queue->first) {
      queue->first = pending->next;
      finish(*pending, Pending::State::Failed);
    }
  }
  busy_.clear();
}

}  // namespace tutti::detail
