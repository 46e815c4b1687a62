#include "nn/kernels/cpu/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/fail.h"

// These do nothing unless AddressSanitizer is on, which then sees through the cache.
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) static_cast<void>(size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) static_cast<void>(size)
#endif

namespace tutti::nn::detail {
namespace {

using tutti::detail::kCacheLine;
/// Blocks from this size on are mapped, so that releasing them does shrink the process.
constexpr std::size_t kMapped = std::size_t{1} << 20;

/// Eight sizes to each doubling, so that shapes that vary a little still share blocks.
std::size_t size_class(std::size_t bytes) {
  const std::size_t unit = std::max(kCacheLine, std::bit_floor(bytes) / 8);
  return std::max(unit, tutti::detail::round_up(bytes, unit));
}

void* from_system(std::size_t size) {
  if (size < kMapped) return std::aligned_alloc(kCacheLine, size);
  void* block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  madvise(block, size, MADV_HUGEPAGE);
  return block;
}

void to_system(void* block, std::size_t size) {
  ASAN_UNPOISON_MEMORY_REGION(block, size);
  if (size < kMapped) {
    std::free(block);
  } else {
    munmap(block, size);
  }
}

/// An idle block holds the address of the next one of its size, so returning one never allocates.
struct Cache {
  std::mutex mutex;
  std::unordered_map<std::size_t, void*> idle;
  std::atomic<std::uint64_t> misses = 0;
};

void*& next_of(void* block) { return *static_cast<void**>(block); }

/// Never destroyed, since tensors may outlive any static object.
Cache& cache() {
  static Cache* const instance = [] {
    const auto unlock = [] { cache().mutex.unlock(); };
    pthread_atfork([] { cache().mutex.lock(); }, unlock, unlock);
    return new Cache;
  }();
  return *instance;
}

}  // namespace

std::shared_ptr<void> allocate_cached(std::size_t bytes) {
  std::size_t size = size_class(bytes);
  std::unique_lock lock(cache().mutex);
  // A large block that is idle and a little too big is better than one more.
  if (size >= kMapped && cache().idle[size] == nullptr &&
      cache().idle[size_class(size + 1)] != nullptr) {
    size = size_class(size + 1);
  }
  void*& first = cache().idle[size];
  void* block = first != nullptr ? std::exchange(first, next_of(first)) : nullptr;
  lock.unlock();

  if (block == nullptr) {
    ++cache().misses;
    block = from_system(size);
  }
  if (block == nullptr) {
    release_idle_blocks();
    block = from_system(size);
  }
  if (block == nullptr) {
    tutti::detail::fail(ErrorKind::Unavailable,
                        "out of memory for a tensor of {} bytes. Use a smaller batch or model, or "
                        "shard it over more ranks.",
                        bytes);
  }
  ASAN_POISON_MEMORY_REGION(block, size);
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  return {block, [&first, size](void* returned) {
            ASAN_POISON_MEMORY_REGION(returned, size);
            ASAN_UNPOISON_MEMORY_REGION(returned, sizeof(void*));
            const std::lock_guard guard(cache().mutex);
            next_of(returned) = std::exchange(first, returned);
          }};
}

void release_idle_blocks() {
  const std::lock_guard lock(cache().mutex);
  for (auto& [size, first] : cache().idle) {
    while (first != nullptr) to_system(std::exchange(first, next_of(first)), size);
  }
}

std::uint64_t cache_misses() { return cache().misses; }

}  // namespace tutti::nn::detail
