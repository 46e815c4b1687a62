// Memory on which the ranks of a host make calls without copying.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <tutti/view.h>

namespace tutti {

/// Zeroed memory from `Communicator::allocate`, which the ranks of a host reach without copies.
/// Freeing it is not a collective, and it may outlive its communicator.
template <Element T>
class Buffer {
 public:
  using value_type = T;

  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    device_ = other.device_;
    return *this;
  }

  T* data() { return static_cast<T*>(memory_.get()); }
  const T* data() const { return static_cast<const T*>(memory_.get()); }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Device device() const { return device_; }

  /// The `count` elements from `first` on. Unlike a `std::span`, it keeps the device.
  View slice(std::size_t first, std::size_t count) & { return View(*this).slice(first, count); }

  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](std::size_t index) { return data()[index]; }
  const T& operator[](std::size_t index) const { return data()[index]; }

 private:
  friend class Communicator;
  Buffer(std::shared_ptr<void> memory, std::size_t size, Device device)
      : memory_(std::move(memory)), size_(size), device_(device) {}

  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
  Device device_;
};

}  // namespace tutti
