#include "core/device/cuda/memory.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "core/base/arithmetic.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/device/cuda/per_device.h"
#include "core/device/gpu.h"

namespace tutti::detail::gpu {
namespace {

/// Eight sizes to each doubling: shapes that vary a little share blocks, and waste an eighth at
/// most.
std::size_t block_size(std::size_t bytes) {
  if (bytes >> 62 != 0) fail(ErrorKind::Unavailable, "cannot allocate {} bytes on a GPU", bytes);
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 512);
  return round_up(bytes, step);
}

struct DeviceMemory {
  static void* allocate(Device device, std::size_t bytes) {
    const DeviceScope scope(device);
    CUdeviceptr address = 0;
    CUresult result = driver().cuMemAlloc(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      release_cache(device);
      result = driver().cuMemAlloc(&address, bytes);
    }
    check(result, fmt::format("allocate {} bytes on {}", bytes, to_string(device)));
    return reinterpret_cast<void*>(address);
  }

  static void free(Device device, void* data) {
    const DeviceScope scope(device);
    check(driver().cuMemFree(address_of(data)), "free GPU memory");
  }
};

struct PinnedMemory {
  static void* allocate(Device device, std::size_t bytes) {
    const DeviceScope scope(device);
    void* data = nullptr;
    check(driver().cuMemHostAlloc(&data, bytes, 0), fmt::format("pin {} bytes of memory", bytes));
    return data;
  }

  static void free(Device device, void* data) {
    const DeviceScope scope(device);
    check(driver().cuMemFreeHost(data), "free pinned memory");
  }
};

/// Hands a dropped block to the next request of the same stream, whose work queues behind its uses.
class StreamCache {
 public:
  explicit StreamCache(Device device) : device_(device) {}

  std::shared_ptr<void> take(std::size_t bytes, StreamHandle stream) {
    const Key key{stream, block_size(bytes)};
    void* data = reuse(key);
    if (!data) data = DeviceMemory::allocate(device_, key.second);
    return {data, [this, key](void* block) {
              const std::lock_guard lock(mutex_);
              idle_[key].push_back(block);
            }};
  }

  void release() {
    std::unique_lock lock(mutex_);
    auto idle = std::exchange(idle_, {});
    lock.unlock();
    for (const auto& [key, blocks] : idle) {
      if (!blocks.empty()) gpu::synchronize(device_, key.first);
      for (void* block : blocks) DeviceMemory::free(device_, block);
    }
  }

 private:
  using Key = std::pair<StreamHandle, std::size_t>;

  void* reuse(const Key& key) {
    const std::lock_guard lock(mutex_);
    std::vector<void*>& blocks = idle_[key];
    if (blocks.empty()) return nullptr;
    void* block = blocks.back();
    blocks.pop_back();
    return block;
  }

  Device device_;
  std::mutex mutex_;
  std::map<Key, std::vector<void*>> idle_;
};

/// Hands out the oldest dropped block once its last use is over.
template <class Memory>
class TransitCache {
 public:
  explicit TransitCache(Device device) : device_(device) {}

  std::shared_ptr<TransitBlock> take(std::size_t bytes) {
    const std::size_t size = block_size(bytes);
    std::unique_ptr<TransitBlock> block = reuse(size);
    const bool is_new = !block;
    if (is_new) {
      block = std::make_unique<TransitBlock>(TransitBlock{nullptr, Event(device_)});
      release_beyond(kMostIdleBytes);
      block->data = Memory::allocate(device_, size);
    }
    std::shared_ptr<TransitBlock> lent(block.release(), [this, size](TransitBlock* dropped) {
      const std::lock_guard lock(mutex_);
      dropped_[size].emplace_back(dropped);
    });
    if (!is_new && !lent->last_use.reached()) lent->last_use.wait();
    return lent;
  }

  /// Frees the idle blocks beyond the first `limit` bytes, which keeps the small ones.
  void release_beyond(std::size_t limit) {
    std::vector<std::unique_ptr<TransitBlock>> surplus;
    std::unique_lock lock(mutex_);
    std::size_t kept = 0;
    for (auto& [size, blocks] : dropped_) {
      for (std::unique_ptr<TransitBlock>& block : blocks) {
        kept += size;
        if (kept > limit && block->last_use.reached()) surplus.push_back(std::move(block));
      }
      std::erase(blocks, nullptr);
    }
    lock.unlock();
    for (const auto& block : surplus) Memory::free(device_, block->data);
  }

 private:
  static constexpr std::size_t kMostIdleBytes = std::size_t{512} << 20;
  // How far the host may run ahead of the GPU, for each size, before it waits instead of
  // allocating.
  static constexpr std::size_t kMostBlocksInUse = 64;
  static constexpr std::size_t kMostBytesInUse = std::size_t{64} << 20;

  std::unique_ptr<TransitBlock> reuse(std::size_t size) {
    const std::lock_guard lock(mutex_);
    auto& blocks = dropped_[size];
    const bool enough =
        blocks.size() >= std::clamp<std::size_t>(kMostBytesInUse / size, 2, kMostBlocksInUse);
    if (blocks.empty() || (!enough && !blocks.front()->last_use.reached())) return nullptr;
    std::unique_ptr<TransitBlock> block = std::move(blocks.front());
    blocks.pop_front();
    return block;
  }

  Device device_;
  std::mutex mutex_;
  std::map<std::size_t, std::deque<std::unique_ptr<TransitBlock>>> dropped_;
};

}  // namespace

std::shared_ptr<void> allocate(Device device, std::size_t bytes, StreamHandle stream) {
  return per_device<StreamCache>(device).take(bytes, stream);
}

std::shared_ptr<void> allocate_uncached(Device device, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  return {DeviceMemory::allocate(device, bytes), [device](void* data) {
            try {
              DeviceMemory::free(device, data);
            } catch (const Error& error) {  // The GPU is lost, or the process is ending.
              log(LogLevel::Debug, cause_of(error));
            }
          }};
}

void require_on_its_device(ConstView view) {
  if (view.count() == 0) return;
  const DeviceScope scope(view.device());
  int index = -1;
  const CUresult result = driver().cuPointerGetAttribute(
      &index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address_of(view.data()));
  if (result != CUDA_ERROR_INVALID_VALUE) check(result, "look up a GPU pointer");
  if (index == view.device().index) return;
  refuse("a view says {}, but its memory is on {}. Give the view the device that holds it.",
         to_string(view.device()), to_string(index < 0 ? Device::cpu() : Device::cuda(index)));
}

void release_cache(Device device) {
  per_device<StreamCache>(device).release();
  per_device<TransitCache<DeviceMemory>>(device).release_beyond(0);
}

std::shared_ptr<TransitBlock> take_pinned_block(Device device, std::size_t bytes) {
  return per_device<TransitCache<PinnedMemory>>(device).take(bytes);
}

std::shared_ptr<TransitBlock> take_device_block(Device device, std::size_t bytes) {
  return per_device<TransitCache<DeviceMemory>>(device).take(bytes);
}

}  // namespace tutti::detail::gpu
