#include "nn/kernels/cpu/memory.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/fail.h"
#include "nn/kernels/cpu/arena.h"
#include "nn/kernels/cpu/poison.h"

namespace tutti::nn::detail {
namespace {

using tutti::detail::kCacheLine;
/// Blocks from this size on come from the arena. A small one that lived long would pin a segment.
constexpr std::size_t kLarge = std::size_t{32} << 10;
constexpr std::size_t kMostIdleSmallBytes = std::size_t{16} << 20;

/// Eight sizes to each doubling, so that shapes that vary a little still share blocks.
std::size_t size_class(std::size_t bytes) {
  const std::size_t unit = std::max(kCacheLine, std::bit_floor(bytes) / 8);
  return std::max(unit, tutti::detail::round_up(bytes, unit));
}

struct Cache {
  std::mutex mutex;
  Arena large;
  /// An idle block holds the address of the next one of its size, so returning one never allocates.
  std::unordered_map<std::size_t, void*> idle_small;
  std::size_t idle_small_bytes = 0;
  std::uint64_t small_misses = 0;
};

void*& next_of(void* block) { return *static_cast<void**>(block); }

void free_small(void* block, std::size_t size) {
  ASAN_UNPOISON_MEMORY_REGION(block, size);
  std::free(block);
}

/// Never destroyed, since tensors may outlive any static object.
Cache& cache() {
  static Cache* const instance = [] {
    const auto unlock = [] { cache().mutex.unlock(); };
    pthread_atfork([] { cache().mutex.lock(); }, unlock, unlock);
    return new Cache;
  }();
  return *instance;
}

std::shared_ptr<void> allocate_small(std::size_t bytes) {
  const std::size_t size = size_class(bytes);
  std::unique_lock lock(cache().mutex);
  void*& first = cache().idle_small[size];
  void* block = first;
  if (block != nullptr) {
    first = next_of(block);
    cache().idle_small_bytes -= size;
  } else {
    ++cache().small_misses;
    block = std::aligned_alloc(kCacheLine, size);
  }
  lock.unlock();
  if (block == nullptr) return nullptr;
  ASAN_POISON_MEMORY_REGION(block, size);
  return {block, [&first, size](void* returned) {
            const std::lock_guard guard(cache().mutex);
            if (cache().idle_small_bytes >= kMostIdleSmallBytes) return free_small(returned, size);
            ASAN_POISON_MEMORY_REGION(returned, size);
            ASAN_UNPOISON_MEMORY_REGION(returned, sizeof(void*));
            next_of(returned) = std::exchange(first, returned);
            cache().idle_small_bytes += size;
          }};
}

std::shared_ptr<void> allocate_large(std::size_t bytes) {
  std::unique_lock lock(cache().mutex);
  Arena::Block* const block = cache().large.take(bytes);
  lock.unlock();
  if (block == nullptr) return nullptr;
  return {block->data, [block](void*) {
            const std::lock_guard guard(cache().mutex);
            ASAN_POISON_MEMORY_REGION(block->data, block->size);
            cache().large.give_back(block);
          }};
}

}  // namespace

std::shared_ptr<void> allocate_cached(std::size_t bytes) {
  const auto allocate = bytes < kLarge ? allocate_small : allocate_large;
  std::shared_ptr<void> memory = allocate(bytes);
  if (memory == nullptr) {
    release_idle_blocks();
    memory = allocate(bytes);
  }
  if (memory == nullptr) {
    tutti::detail::fail(ErrorKind::Unavailable,
                        "out of memory for a tensor of {} bytes. Use a smaller batch or model, or "
                        "shard it over more ranks.",
                        bytes);
  }
  ASAN_UNPOISON_MEMORY_REGION(memory.get(), bytes);
  return memory;
}

void release_idle_blocks() {
  const std::lock_guard lock(cache().mutex);
  cache().large.release();
  for (auto& [size, first] : cache().idle_small) {
    while (first != nullptr) free_small(std::exchange(first, next_of(first)), size);
  }
  cache().idle_small_bytes = 0;
}

std::size_t mapped_bytes() {
  const std::lock_guard lock(cache().mutex);
  return cache().large.mapped_bytes();
}

std::uint64_t cache_misses() {
  const std::lock_guard lock(cache().mutex);
  return cache().small_misses + cache().large.mappings();
}

}  // namespace tutti::nn::detail
