// Choosing vector instructions at run time.
#pragma once

#include "core/base/internal.h"

namespace tutti::detail {

/// Each includes those before it. `Baseline` is what the compiler may assume: SSE2, or NEON.
/// `Avx2` comes with FMA and F16C.
enum class InstructionSet { Baseline, Avx2, Avx512 };

/// The widest set that the processor has, up to the limit.
TUTTI_INTERNAL InstructionSet instruction_set();
/// Lets tests reach the narrower kernels.
void limit_instruction_set(InstructionSet widest);

// `run` inlines a loop and all that it calls, and so compiles them for one instruction set.
// Its arguments stay in registers, which counts for loops that are called once for each small tile.
struct BaselineTarget {
  template <auto kLoop, class... Args>
  [[gnu::flatten]] static void run(Args... args) {
    kLoop(args...);
  }
};

#ifdef __x86_64__
struct Avx2Target {
  template <auto kLoop, class... Args>
  [[gnu::target("avx2"), gnu::flatten]] static void run(Args... args) {
    kLoop(args...);
  }
};

struct Avx512Target {
  template <auto kLoop, class... Args>
  [[gnu::target("avx512f,avx512vl,avx512dq,avx512bw"), gnu::flatten]] static void run(
      Args... args) {
    kLoop(args...);
  }
};
#endif

/// Calls `use` with the target of `instruction_set()`.
template <class Use>
auto with_target(const Use& use) {
#ifdef __x86_64__
  const InstructionSet set = instruction_set();
  if (set == InstructionSet::Avx512) return use(Avx512Target{});
  if (set == InstructionSet::Avx2) return use(Avx2Target{});
#endif
  return use(BaselineTarget{});
}

template <class Loop>
void call_loop(const Loop& loop) {
  loop();
}

/// Runs `loop`, compiled for the widest vectors at hand. Every version gives the same bits.
template <class Loop>
void vectorised(const Loop& loop) {
  with_target([&](auto target) { target.template run<call_loop<Loop>>(loop); });
}

}  // namespace tutti::detail
