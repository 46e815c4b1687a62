#include "core/comm/turns.h"

#include "core/base/fail.h"

namespace tutti::detail {

Turns::Turn::Turn(Turns& turns, const Call& call) : turns_(turns), call_(call) {
  Holder& holder = turns.holders_[CallCounters::queue_of(call)];
  if (!turns.take(holder, *this)) return;
  held_ = {&holder, 1};
  if (call.purpose != Purpose::Close) return;
  held_ = turns.holders_;
  for (Holder& messages : held_.subspan(CallCounters::kCollectives + 1)) {
    for (const Turn* nobody = nullptr; !messages.compare_exchange_strong(nobody, this);
         nobody = nullptr) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
}

Turns::Turn::~Turn() {
  for (Holder& holder : held_) holder = nullptr;
  if (turns_.is_being_read_) [[unlikely]] {
    const std::lock_guard lock(turns_.reader_);
  }
}

Turns::Turns(std::weak_ptr<Job> job, const CallCounters& counters)
    : job_(std::move(job)),
      job_rank_(counters.rank_map.members[counters.rank_map.rank]),
      holders_(counters.made.size()) {}

bool Turns::take(Holder& holder, const Turn& turn) {
  for (const Turn* nobody = nullptr; !holder.compare_exchange_strong(nobody, &turn);
       nobody = nullptr) {
    const std::lock_guard lock(reader_);
    is_being_read_ = true;
    const Turn* other = holder;
    const bool is_nested = other != nullptr && other->thread_ == turn.thread_;
    if (other != nullptr && !is_nested) collide(other->call_, turn.call_);
    is_being_read_ = false;
    if (is_nested) return false;
  }
  return true;
}

void Turns::collide(const Call& first, const Call& second) {
  const Error collision(
      ErrorKind::InvalidState,
      fmt::format("two threads of rank {} use one communicator at once\n  {}\n  {}\nRanks match "
                  "calls by their order. Give each thread a communicator of its own, from split().",
                  job_rank_, describe(first), describe(second)),
      {job_rank_});
  if (const std::shared_ptr<Job> job = job_.lock()) {
    job->control().failure().report(collision);
    have_collided_ = true;
    job->control().failure().check();  // An earlier failure comes first.
  }
  throw Error(collision);
}

}  // namespace tutti::detail
