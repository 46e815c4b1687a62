#include "core/base/cpu.h"

#include <algorithm>
#include <atomic>

namespace tutti::detail {
namespace {

std::atomic<InstructionSet> limit = InstructionSet::Avx512;

InstructionSet detect() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    return InstructionSet::Avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return InstructionSet::Avx2;
#endif
  return InstructionSet::Baseline;
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet widest = detect();
  return std::min(widest, limit.load(std::memory_order_relaxed));
}

void limit_instruction_set(InstructionSet widest) { limit = widest; }

}  // namespace tutti::detail
