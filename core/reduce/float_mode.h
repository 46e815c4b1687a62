#pragma once

#include <cstdint>

namespace tutti::detail {

/// Puts this thread in IEEE's default mode for a scope. A library built with -ffast-math turns on
/// flush-to-zero, and ranks that each compute a result would then differ.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if ((saved_ & kModeBits) != 0) write(saved_ & ~kModeBits);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if ((saved_ & kModeBits) != 0) write(saved_);
  }

 private:
  // The bits for rounding and flushing.
#if defined(__x86_64__)
  static constexpr std::uint64_t kModeBits = 0xE040;
  static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(std::uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kModeBits = 0x1C00000;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr std::uint64_t kModeBits = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_ = read();
};

}  // namespace tutti::detail
