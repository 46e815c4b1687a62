#pragma once

#include <ucontext.h>

#include <cstddef>
#include <memory>

namespace tutti::simulator {

/// A function with a stack of its own, which runs from `resume` until it calls `suspend`.
class Fiber {
 public:
  /// `body` must never return.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  void resume();
  void suspend();

 private:
  std::unique_ptr<std::byte[]> stack_;
  ucontext_t start_ = {};
#ifdef __x86_64__
  bool has_started_ = false;
  void* inside_[5] = {};
  void* outside_[5] = {};
#else
  ucontext_t outside_ = {};
#endif
};

}  // namespace tutti::simulator
