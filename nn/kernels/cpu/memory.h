// The CPU's cache of tensor memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tutti::nn::detail {

/// Aligned to a cache line.
std::shared_ptr<void> allocate_cached(std::size_t bytes);
void release_idle_blocks();

/// How often the cache has had to ask the system for memory.
std::uint64_t cache_misses();
/// What it holds for large blocks, in use or idle.
std::size_t mapped_bytes();

}  // namespace tutti::nn::detail
