// Collectives are coroutines: they read like blocking code, yet never block, so that one thread
// can advance many of them and give any of them up.
#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace tutti::detail {

/// A coroutine that runs when polled. Inside one, `co_await` takes another `Task` or `until(...)`.
class [[nodiscard]] Task {
 public:
  struct promise_type {
    /// What the coroutine waits for. It resumes once `is_ready(condition)` holds.
    bool (*is_ready)(void*) = nullptr;
    void* condition = nullptr;
    std::exception_ptr error;

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { error = std::current_exception(); }

    template <class Awaiter>
    void wait_for(Awaiter& awaiter) {
      is_ready = [](void* self) { return static_cast<Awaiter*>(self)->await_ready(); };
      condition = &awaiter;
    }
  };
  using Handle = std::coroutine_handle<promise_type>;

  Task() = default;
  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Task() {
    if (handle_) handle_.destroy();
  }

  explicit operator bool() const { return static_cast<bool>(handle_); }

  /// Runs as far as it can. True once it has finished. An exception, also one from an awaited
  /// task or condition, comes out here; the task is then good only for destruction.
  bool poll() {
    if (handle_.done()) return true;
    promise_type& promise = handle_.promise();
    if (promise.is_ready != nullptr && !promise.is_ready(promise.condition)) return false;
    handle_.resume();
    if (promise.error) std::rethrow_exception(promise.error);
    return handle_.done();
  }

  bool await_ready() { return poll(); }
  void await_suspend(Handle parent) { parent.promise().wait_for(*this); }
  void await_resume() {}

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

template <class Condition>
struct Until {
  Condition condition;

  bool await_ready() { return condition(); }
  void await_suspend(Task::Handle task) { task.promise().wait_for(*this); }
  void await_resume() {}
};

/// Suspends a task until `condition()`, which is called on each poll, holds.
template <class Condition>
Until<Condition> until(Condition condition) {
  return {condition};
}

}  // namespace tutti::detail
