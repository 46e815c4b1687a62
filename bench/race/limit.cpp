// In any all-reduce a rank must hear from all others, and must get as many bytes as it has from
// another rank. This does just that: one flag for each rank, and one copy out of shared memory.
//
// There is one buffer for each rank, and they go round. A rank writes its next input over the one
// that it has just copied, so each cache line crosses once in a call, and nobody has to wait for a
// reader. A tiny input shares the cache line of its flag.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <vector>

#include <mpi.h>

#include "bench/race/rivals.h"
#include "core/base/arithmetic.h"
#include "core/base/cpu.h"
#include "core/base/threads.h"

namespace tutti::bench {
namespace {

using detail::kCacheLine;
using Flag = std::atomic<std::uint64_t>;

/// Collective. A limit that spun on a core which a peer needs would be slower than Tutti.
bool has_too_few_cores(const Communicator& world) {
  std::vector<int> is_allowed(CPU_SETSIZE);
  for (const int core : detail::allowed_cores()) is_allowed[core % CPU_SETSIZE] = 1;
  world.all_reduce(is_allowed, Op::Max);
  return world.size() > std::ranges::count(is_allowed, 1) || world.size() > detail::core_quota();
}

class PhysicalLimit final : public Baseline {
 public:
  PhysicalLimit(const Communicator& world, Copying copying)
      : copying_(copying),
        rank_(world.rank()),
        is_crowded_(has_too_few_cores(world)),
        flags_(world.size()) {}

  std::string name() const override { return "limit"; }

  BoundCall bind(const Case& /*call*/, View input, View output) override {
    allocate(input.size_bytes());
    data_offset_ = sizeof(Flag) + input.size_bytes() <= kCacheLine ? sizeof(Flag) : kCacheLine;
    calls_ = 0;
    held_ = rank_;
    input_ = {data_of(held_), input.count(), input.dtype()};
    return {[this, output] { run(output); }, {}, &input_};
  }

  void finish() override {
    if (window_ != MPI_WIN_NULL) MPI_Win_free(&window_);
  }

 private:
  void allocate(std::size_t bytes) {
    constexpr std::size_t kPage = 4096;
    finish();
    void* start = nullptr;
    MPI_Win_allocate_shared(static_cast<MPI_Aint>(bytes + 2 * kPage), 1, MPI_INFO_NULL,
                            MPI_COMM_WORLD, static_cast<void*>(&start), &window_);
    for (int rank = 0; rank < std::ssize(flags_); ++rank) {
      MPI_Aint size = 0;
      int unit = 0;
      MPI_Win_shared_query(window_, rank, &size, &unit, static_cast<void*>(&start));
      flags_[rank] =
          reinterpret_cast<Flag*>(detail::round_up(reinterpret_cast<std::uintptr_t>(start), kPage));
    }
    *flags_[rank_] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
  }

  std::byte* data_of(std::size_t buffer) const {
    return reinterpret_cast<std::byte*>(flags_[buffer]) + data_offset_;
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) const {
    const std::size_t in_lines = copying_ == Copying::ByLines ? bytes / kCacheLine * kCacheLine : 0;
    if (in_lines > 0) {
      detail::vectorised([=] {
        for (std::size_t at = 0; at < in_lines; at += kCacheLine) {
          std::memcpy(to + at, from + at, kCacheLine);
          asm volatile("");  // Or the compiler would call memcpy after all.
        }
      });
    }
    std::memcpy(to + in_lines, from + in_lines, bytes - in_lines);
  }

  void run(View output) {
    flags_[held_]->store(++calls_, std::memory_order_release);
    for (const Flag* flag : flags_) {
      while (flag != flags_[held_] && flag->load(std::memory_order_acquire) < calls_) {
        if (is_crowded_) sched_yield();
      }
    }
    if (++held_ == flags_.size()) held_ = 0;
    copy(static_cast<std::byte*>(output.data()), data_of(held_), output.size_bytes());
    input_ = {data_of(held_), input_.count(), input_.dtype()};
  }

  Copying copying_;
  int rank_;
  bool is_crowded_;
  MPI_Win window_ = MPI_WIN_NULL;
  std::vector<Flag*> flags_;
  std::size_t data_offset_ = 0;
  std::uint64_t calls_ = 0;
  std::size_t held_ = 0;
  View input_;
};

}  // namespace

std::unique_ptr<Baseline> physical_limit(const Communicator& world, Copying copying) {
  return std::make_unique<PhysicalLimit>(world, copying);
}

}  // namespace tutti::bench
