#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "core/comm/job.h"

namespace tutti::detail {

/// Notices two threads that make calls in the same queue of a group at once.
///
/// Ranks match calls by their order. Such threads may get another order on each rank, and calls
/// that look alike would then mix their data. So a collision fails the whole job: refusing only the
/// later call could leave each rank with a different survivor.
///
/// A thread has its *turn* while it starts an async call, or until a blocking one returns. Waiting
/// for a `Work` takes none. A turn costs two atomic operations.
class Turns {
 public:
  class Turn {
   public:
    /// Throws `InvalidState` if it is another thread's turn. A thread may nest its own.
    /// `close` takes the turns of all queues, and lets sends and receives finish first.
    Turn(Turns& turns, const Call& call);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    friend class Turns;

    Turns& turns_;
    const Call& call_;
    const std::thread::id thread_ = std::this_thread::get_id();
    std::span<std::atomic<const Turn*>> held_;
  };

  Turns(std::weak_ptr<Job> job, const CallCounters& counters);

  /// If so, the job has failed.
  bool have_collided() const { return have_collided_; }

 private:
  using Holder = std::atomic<const Turn*>;

  /// False if this thread has it already.
  bool take(Holder& holder, const Turn& turn);
  [[noreturn]] void collide(const Call& first, const Call& second);

  const std::weak_ptr<Job> job_;
  const int job_rank_;
  std::vector<Holder> holders_;
  std::atomic<bool> have_collided_ = false;

  // A turn lives on its thread's stack. To read another's, a thread takes the lock, raises the
  // flag, and only then loads the holder. A turn that ends clears its holder, and then, if it sees
  // the flag, waits for the lock.
  std::mutex reader_;
  std::atomic<bool> is_being_read_ = false;
};

}  // namespace tutti::detail
