#include "core/comm/call_queues.h"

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

void CallQueues::push(Pending& pending) {
  Queue& queue = queues_[CallCounters::queue_of(pending.call)];
  if (queue.first == nullptr) busy_.push_back(&queue);
  (queue.first == nullptr ? queue.first : queue.last->next) = &pending;
  queue.last = &pending;
}

bool CallQueues::advance() {
  if (failure_) fail_calls();
  for (std::size_t index = 0; index < busy_.size();) {
    Queue& queue = *busy_[index];
    try {
      advance(queue);
    } catch (...) {
      job_.report_current_exception(queue.first->call);
      fail_calls();
      break;
    }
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
  while (Pending* pending = queue.first) {
    if (!pending->task) {
      Transport& transport = *connection_.transport;
      pending->task = pending->device_call ? pending->device_call->perform(transport)
                                           : transport.perform(pending->call);
    }
    if (!pending->task.poll()) return;
    pending->task = {};
    if (Tracer* tracer = job_.tracer()) trace_end(*tracer, *pending);
    queue.first = pending->next;
    ++calls_completed_;
    counters_.completed[CallCounters::queue_of(pending->call)].store(pending->call.sequence + 1,
                                                                     std::memory_order_relaxed);
    pending->state.store(Pending::State::Done, std::memory_order_release);
  }
}

void CallQueues::watch_peers() {
  ControlPlane& control = job_.control();
  if (!control.failure().has_happened()) {
    for (const Queue* queue : busy_) {
      try {
        control.membership().check_departures(counters_.rank_map, queue->first->call);
      } catch (...) {
        job_.report_current_exception(queue->first->call);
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

void CallQueues::fail_calls() {
  if (!failure_) {
    failure_ = job_.control().failure().share_error();
    connection_.abort();
    if (Tracer* tracer = job_.tracer()) tracer->job_failed(*failure_);
  }
  for (Queue* queue : busy_) {
    while (Pending* pending = queue->first) {
      queue->first = pending->next;
      pending->task = {};
      pending->state.store(Pending::State::Failed, std::memory_order_release);
    }
  }
  busy_.clear();
}

}  // namespace tutti::detail
