#include "nn/kernels/cpu/pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include <tutti/nn/tensor.h>

#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/threads.h"

namespace tutti::nn::detail {
namespace {

/// Longer than the gaps between a step's kernels, which waking a sleeper would double.
constexpr std::chrono::microseconds kStayAwake{100};

/// An `Error` is thrown anew, so that `unwinding_cause` finds it on this thread.
[[noreturn]] void throw_here(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    tutti::detail::throw_error(error.kind(), tutti::detail::cause_of(error));
  }
}

/// The caller works too, and takes any part that no worker has claimed: a worker that is asleep or
/// has lost its core delays nobody.
class Pool {
 public:
  explicit Pool(Pool* inherited) : inherited_(inherited) {}

  void run(std::int64_t count, int parts, const RangeFunction& function) {
    if (busy_.exchange(true)) return function(0, count);
    const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> release(
        &busy_, [](std::atomic<bool>* busy) { *busy = false; });
    for (; workers_ < parts - 1; ++workers_) {
      tutti::detail::start_thread("tutti-compute", [this] { work(); }).detach();
    }
    function_ = &function;
    count_ = count;
    parts_ = parts;
    unfinished_ = parts;
    unclaimed_ = parts;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    while (run_one_part()) {
    }
    while (unfinished_ > 0) std::this_thread::yield();
    if (error_) throw_here(std::exchange(error_, nullptr));
  }

 private:
  bool run_one_part() {
    int part = unclaimed_;
    while (part > 0 && !unclaimed_.compare_exchange_weak(part, part - 1)) {
    }
    if (part == 0) return false;
    try {
      (*function_)(count_*(part - 1) / parts_, count_ * part / parts_);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
    --unfinished_;
    return true;
  }

  [[noreturn]] void work() {
    for (auto last_work = std::chrono::steady_clock::now();;) {
      if (!run_one_part()) {
        if (std::chrono::steady_clock::now() - last_work < kStayAwake) {
          std::this_thread::yield();
          continue;
        }
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, [this] { return unclaimed_ > 0; });
        --sleepers_;
      }
      last_work = std::chrono::steady_clock::now();
    }
  }

  /// The parent's pool, kept reachable for leak checkers.
  [[maybe_unused]] Pool* inherited_;
  std::atomic<bool> busy_ = false;
  int workers_ = 0;
  const RangeFunction* function_ = nullptr;
  std::int64_t count_ = 0;
  int parts_ = 0;
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;  ///< The first of this run.
};

/// Never destroyed, since its threads never end. A forked child has none of them, and starts anew.
Pool& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new Pool(instance); });
    return new Pool(nullptr);
  }();
  return *instance;
}

constexpr int kMostThreads = 4096;
std::atomic<int> chosen_threads = 0;

/// 0 if it is unset. The variable is not Tutti's own, so a value that makes no sense is no error.
int threads_from_environment() {
  const std::optional<std::string> text = tutti::detail::env_text("OMP_NUM_THREADS");
  if (!text) return 0;
  int count = 0;
  const char* const end = std::from_chars(text->data(), text->data() + text->size(), count).ptr;
  // Further numbers are for nested loops.
  if (count > 0 && count <= kMostThreads && (*end == '\0' || *end == ',')) return count;
  tutti::detail::log(
      LogLevel::Warning,
      fmt::format("OMP_NUM_THREADS is ignored, since \"{}\" is no number from 1 to {}", *text,
                  kMostThreads));
  return 0;
}

}  // namespace

void run_on_pool(std::int64_t count, std::int64_t grain, const RangeFunction& function) {
  const std::int64_t parts = std::min<std::int64_t>(num_threads(), count / grain);
  if (parts < 2) return function(0, count);
  pool().run(count, static_cast<int>(parts), function);
}

}  // namespace tutti::nn::detail

int tutti::nn::num_threads() {
  if (const int chosen = detail::chosen_threads) return chosen;
  static const int asked = detail::threads_from_environment();
  return asked > 0 ? asked : tutti::detail::core_share();
}

void tutti::nn::set_num_threads(int count) {
  if (count < 0 || count > detail::kMostThreads) {
    tutti::detail::refuse("set_num_threads takes 1 to {} threads, or 0 for the default, not {}",
                          detail::kMostThreads, count);
  }
  detail::chosen_threads = count;
}
