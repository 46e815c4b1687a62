#pragma once

#include <atomic>
#include <utility>

#include "core/base/internal.h"

namespace tutti::detail {

/// Counts the forks that led to this process, once a `Descriptor` or `ProcessMark` has been made.
extern std::atomic<unsigned> fork_depth;

/// Tells the process that made it from that process's forked children.
class TUTTI_INTERNAL ProcessMark {
 public:
  ProcessMark();
  bool is_inherited() const { return depth_ != fork_depth.load(std::memory_order_relaxed); }

 private:
  unsigned depth_;
};

/// What a forked child does with its copy of a descriptor.
enum class OnFork {
  Close,  ///< Its copy of a socket would hide the parent's death from the peer.
  Keep,
};

/// If standard input, output or error is closed, the next socket or file takes its number, and what
/// the program prints lands in there. This fills such gaps with descriptors that refuse reads and
/// writes as closed ones do. Call it before code that opens descriptors of its own, as MPI does.
TUTTI_INTERNAL void reserve_standard_descriptors();

/// Owns a file descriptor, which never has a standard one's number.
class TUTTI_INTERNAL Descriptor {
 public:
  Descriptor() = default;
  /// A negative `number` gives an empty descriptor and leaves `errno` as it is. One below 3 is
  /// exchanged for another, so use only `get()` afterwards.
  explicit Descriptor(int number, OnFork on_fork = OnFork::Close);
  Descriptor(Descriptor&& other) noexcept { swap(other); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor(std::move(other)).swap(*this);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  void swap(Descriptor& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(on_fork_, other.on_fork_);
    std::swap(owner_, other.owner_);
  }

  int number_ = -1;
  OnFork on_fork_ = OnFork::Close;
  ProcessMark owner_;
};

}  // namespace tutti::detail
