#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "core/comm/call_queues.h"
#include "core/comm/napper.h"

namespace tutti::detail {

/// Decides which thread advances a group's calls.
///
/// Invariant: only the *driver*, the thread that holds `driver_`, touches the queues, the tasks in
/// them and the transport. The exception is `Transport::allocate`, which a caller runs while no
/// collective is pending, and which touches nothing that messages use.
///
/// Three kinds of thread drive:
///
/// - A caller that waits takes the lock and drives until its call is done. A blocking call thus
///   runs on its caller's thread, and wakes nobody.
/// - The progress thread drives async calls while their caller computes: on network backends, and
///   elsewhere from the first call in the background until no call is left.
/// - A caller that polls, or waits in another group, drives for one round if the lock is free.
///
/// Two hand-overs join them:
///
/// 1. An async call is put in `submitted_`, under a lock of its own, and the next driver moves it
///    to the queues. So starting a call never waits for a driver, which may be asleep. A caller
///    takes the submitted calls before it adds a blocking one, so calls keep their order.
/// 2. A caller that finds `driver_` taken counts itself in `callers_waiting_`, and blocks on the
///    lock. The progress thread lets go after its current round, or as its `Napper` wakes, and
///    stays away while that count is above 0. It must, because it watches only the deadlines of
///    calls with a callback. A caller that drives steps aside after each rest, so callers take
///    turns. No call is lost in between, since all state is in the queues and none in a thread.
///
/// The driver's last touch of a call is the release store of its state. Its owner may free it as
/// soon as it has read that, without the lock.
class ProgressEngine {
 public:
  /// It uses its arguments until `stop`.
  ProgressEngine(Job& job, const Connection& connection, CallCounters& counters);

  /// Ends the thread, and fails the calls if the job has failed. Only `failure` works afterwards.
  void stop();

  /// Queues a call, and drives until it is done or has failed.
  void run(Pending& pending);
  /// Starts the thread if async calls need one. Unlike `submit` this can fail.
  void prepare_for_async(bool in_background);
  void submit(Pending& pending);
  /// For the calls that were submitted.
  void move_to_background();
  /// For a call that was submitted. With a `limit`, it may still run afterwards.
  void wait(Pending& pending, std::optional<Seconds> limit = {});
  /// Drives for one round. Once the job has failed, it waits out the call's short grace instead.
  void poll(Pending& pending);
  void wait_for_all();
  /// The job has failed: gives up all calls.
  void fail_calls();
  void cancel_calls(const Error& reason);
  /// Why a call has failed.
  const Error& failure() const { return queues_.failure(); }

  // For `live_engines`.
  /// Drives for one round, if this thread may and nobody else does. True if a call got further.
  bool help();
  /// From now on, only a wait in this very group drives its calls. Waits for the GPU to run the
  /// calls that have returned, since peers count on those.
  void halt();
  /// Null if the group has none, or belongs to another job.
  DevicePath* device_path_in(const Job& job) const {
    return &job == &job_ ? connection_.device_path.get() : nullptr;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  Lock take_over();
  bool try_advance();
  bool uses_thread(bool in_background) const;
  bool has_async_calls() const { return has_submitted_ || has_queued_; }
  bool has_thread_work() const { return uses_thread(is_in_background_) && has_async_calls(); }
  void run_thread();

  // These are for the driver.
  void take_submitted();
  bool advance();
  void drive_until_done(Lock& lock, Pending& pending, std::optional<Seconds> limit = {});
  void step_aside(Lock& lock, const Call& call);

  Job& job_;
  const Connection& connection_;
  const CallCounters& counters_;
  const Driving driving_;

  std::mutex driver_;
  CallQueues queues_;
  Napper napper_{connection_.interruptible};
  /// Whether the queues may hold async calls. It rises before `has_submitted_` falls, so no call
  /// is ever out of sight of both.
  std::atomic<bool> has_queued_ = false;
  std::atomic<int> callers_waiting_ = 0;
  /// Counts the callers that have got the lock after waiting for it.
  std::atomic<unsigned> hand_overs_ = 0;
  /// Set where the backend must stay on the thread that makes the calls.
  std::atomic<std::thread::id> only_driver_;

  /// Guards `submitted_`, the start of the thread, and each change of the three flags below it.
  std::mutex submit_mutex_;
  Pending* submitted_ = nullptr;  ///< A list, so that submitting needs no memory.
  Pending** submitted_end_ = &submitted_;
  std::atomic<bool> has_submitted_ = false;
  std::atomic<bool> is_in_background_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::condition_variable work_arrived_;

  // Each side raises its flag and then reads the other's, so that one of them sees the other.
  std::atomic<bool> is_halted_ = false;
  std::atomic<bool> thread_drives_ = false;
  std::thread thread_;
};

}  // namespace tutti::detail
