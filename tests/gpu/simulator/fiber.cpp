#include "tests/gpu/simulator/fiber.h"

namespace tutti::simulator {

Fiber::Fiber(void (*body)()) {
  // No power of two, so that the tops of the stacks do not compete for the same cache lines.
  constexpr std::size_t kStackBytes = (std::size_t{64} << 10) + 320;
  stack_ = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  getcontext(&start_);
  start_.uc_stack = {.ss_sp = stack_.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&start_, body, 0);
}

#ifdef __x86_64__
// swapcontext makes a system call, and a small test switches many millions of times.
namespace {

/// The compiler wants this apart from the function that sets `place`.
[[noreturn, gnu::noinline]] void jump_to(void** place) { __builtin_longjmp(place, 1); }

}  // namespace

void Fiber::resume() {
  if (__builtin_setjmp(outside_) != 0) return;
  if (has_started_) jump_to(inside_);
  has_started_ = true;
  setcontext(&start_);
}

void Fiber::suspend() {
  if (__builtin_setjmp(inside_) == 0) jump_to(outside_);
}
#else
void Fiber::resume() { swapcontext(&outside_, &start_); }
void Fiber::suspend() { swapcontext(&start_, &outside_); }
#endif

}  // namespace tutti::simulator
