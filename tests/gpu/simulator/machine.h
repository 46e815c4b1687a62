// A stand-in for NVIDIA's driver, cuBLAS and NCCL, which tests put on LD_LIBRARY_PATH. It does the
// least helpful thing that their contracts allow, and aborts the process when a rule is broken.
//
//   TUTTI_SIMULATOR_GPUS  how many cards there are (4); CUDA_VISIBLE_DEVICES selects among them
//   TUTTI_SIMULATOR_SEED  0: work runs only when the host waits for it; else streams also
//   interleave
//   TUTTI_SIMULATOR_SLICES  this many cards in a row are MIG slices of one (1)
//
// costs.h describes TUTTI_SIMULATOR_COUNT.
// Tests of faults set TUTTI_SIMULATOR_DRIVER_VERSION, _NCCL_VERSION and _FAILING_LAUNCH.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string_view>

#include <cuda.h>

namespace tutti::simulator {

/// Reached once `stream` has finished this many tasks.
struct Point {
  CUstream stream = nullptr;
  std::uint64_t tasks = 0;
};

struct Task {
  Point after = {};
  /// Tried until it returns true. GPU memory can be touched only in here.
  std::function<bool()> run = {};
};

}  // namespace tutti::simulator

struct CUstream_st {
  int card = 0;
  std::uint64_t finished = 0;
  std::deque<tutti::simulator::Task> queue = {};
};

namespace tutti::simulator {

[[noreturn]] void violation(std::string_view rule);
inline void require(bool holds, std::string_view rule) {
  if (!holds) violation(rule);
}

/// Held during every call, and by all that follows here.
std::unique_lock<std::mutex> lock();

int setting(const char* variable, int fallback);
/// Each thread has a stack of contexts, one to a card. Most calls need a current one.
void push_card(int card);
void pop_card();
int current_card();

CUstream create_stream();
/// Resolves the null stream. Every stream must belong to the current card.
CUstream resolve(CUstream stream);
Point end_of(CUstream stream);
void enqueue(CUstream stream, Task task);
bool reached(Point point);
/// Runs what `point` depends on. Other streams run only if that is stuck, or by the seed.
bool advance_to(Point point);
/// True if no work is left.
bool advance_all();
/// True from this thread's eighth query with nothing queued in between: it is waiting for the GPU.
bool note_query();

/// The PCI address, which MIG slices share.
int bus_of(int card);

/// What the rules about several threads and communicators need to know of a card.
struct Card {
  /// The latest kernel of NCCL. The next may not start before it ends, whatever its communicator.
  Point last_collective;
  /// A kernel is being loaded, which holds the context's lock.
  bool is_loading = false;
};
Card& state_of(int card);

/// See `tutti_simulator_count`.
long& counter(std::string_view what);
void count_call(std::string_view function);

enum class Memory { Pageable, Pinned, Gpu };
/// Null when the card is full. New memory holds bytes of 0xFF, which are NaN as floats.
void* allocate(Memory kind, std::size_t bytes);
void release(Memory kind, void* data);
/// The card that holds `data`, or -1.
int card_of(const void* data);
/// Also checks that the range lies inside one allocation, and on the current card.
Memory kind_of(const void* data, std::size_t bytes);
void require_on_gpu(const void* data, std::size_t bytes);

struct KernelBody {
  std::size_t argument_bytes;
  void (*run)(const void* arguments, unsigned blocks, unsigned threads);
  /// Adds a launch to `costs()`.
  void (*count)(const void* arguments);
};
const KernelBody* find_kernel(std::string_view entry);

}  // namespace tutti::simulator
