#include "nn/kernels/cpu/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <tuple>

#include "core/base/arithmetic.h"
#include "nn/kernels/cpu/poison.h"

namespace tutti::nn::detail {
namespace {

constexpr std::size_t kPage = 4096;
/// One huge page.
constexpr std::size_t kLeastSegment = std::size_t{2} << 20;

/// How far the mapped bytes may exceed the most that were ever in use, before idle segments go to
/// make room for a new one. With no slack, a step could unmap what the next one maps again.
std::size_t slack_for(std::size_t most_in_use) { return most_in_use / 16 + 8 * kLeastSegment; }

}  // namespace

// Ties go by age and not by address, so that a repeated step repeats its choices.
bool Arena::BySize::operator()(const Block* a, const Block* b) const {
  return std::tie(a->size, a->segment, a->data) < std::tie(b->size, b->segment, b->data);
}

bool Arena::BySize::operator()(const Block* a, std::size_t size) const { return a->size < size; }

Arena::Block* Arena::take(std::size_t bytes) {
  const std::size_t size = tutti::detail::round_up(bytes, kPage);
  const auto fit = idle_.lower_bound(size);
  Block* const block = fit != idle_.end() ? *fit : map_segment(size);
  if (block == nullptr) return nullptr;

  Block* const rest = block->size > size
                          ? add_idle(block->data + size, block->size - size, block->segment)
                          : nullptr;
  block->node = idle_.extract(block);
  if (rest != nullptr) {
    rest->previous = block;
    rest->next = block->next;
    if (rest->next != nullptr) rest->next->previous = rest;
    block->next = rest;
    block->size = size;
  }
  in_use_ += size;
  most_in_use_ = std::max(most_in_use_, in_use_);
  return block;
}

void Arena::give_back(Block* block) {
  in_use_ -= block->size;
  if (block->next != nullptr && block->next->node.empty()) {
    idle_.erase(block->next);
    merge_with_next(block);
  }
  if (block->previous != nullptr && block->previous->node.empty()) {
    block = block->previous;
    block->node = idle_.extract(block);
    merge_with_next(block);
  }
  idle_.insert(std::move(block->node));
}

void Arena::release() {
  shrink_to(0);
  // These share their segments with blocks in use.
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  for (const Block* block : idle_) {
    const auto address = reinterpret_cast<std::uintptr_t>(block->data);
    const std::size_t skipped = tutti::detail::round_up(address, page) - address;
    if (skipped < block->size)
      madvise(block->data + skipped, (block->size - skipped) / page * page, MADV_DONTNEED);
  }
  most_in_use_ = in_use_;
}

void Arena::shrink_to(std::size_t bytes) {
  // Small segments go first, as they serve fewer requests.
  for (auto at = idle_.begin(); at != idle_.end() && mapped_ > bytes;) {
    Block* const block = *at++;
    if (block->previous != nullptr || block->next != nullptr) continue;
    idle_.erase(block);
    ASAN_UNPOISON_MEMORY_REGION(block->data, block->size);
    munmap(block->data, block->size);
    mapped_ -= block->size;
    delete block;
  }
}

Arena::Block* Arena::add_idle(std::byte* data, std::size_t size, std::uint64_t segment) {
  auto block = std::make_unique<Block>(Block{data, size, segment});
  idle_.insert(block.get());
  return block.release();
}

Arena::Block* Arena::map_segment(std::size_t size) {
  const std::size_t most = std::max(most_in_use_, in_use_ + size);
  shrink_to(most + slack_for(most) - size);
  size = std::max(size, kLeastSegment);
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, size, MADV_HUGEPAGE);
  ASAN_POISON_MEMORY_REGION(data, size);
  mapped_ += size;
  return add_idle(static_cast<std::byte*>(data), size, ++mappings_);
}

/// Neither is in the idle set.
void Arena::merge_with_next(Block* block) {
  const Block* const next = block->next;
  block->size += next->size;
  block->next = next->next;
  if (block->next != nullptr) block->next->previous = block;
  delete next;
}

}  // namespace tutti::nn::detail
