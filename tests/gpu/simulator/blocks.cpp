#include "tests/gpu/simulator/blocks.h"

#include <array>
#include <cstring>

#include "tests/gpu/simulator/controls.h"
#include "tests/gpu/simulator/fiber.h"
#include "tests/gpu/simulator/machine.h"

namespace tutti::simulator {
namespace {

using nn::detail::kMostThreads;
using nn::detail::kWarp;
using Lanes = std::array<float, kWarp>;

/// Where a thread has stopped.
enum class Stop { End, Barrier, Ballot, Shuffle, Reduction };

void run_threads();

struct Thread {
  Fiber fiber{run_threads};
  Stop stop = Stop::End;
  int barriers = 0;
};

/// The block that is running. The simulator's lock guards it.
struct Running {
  ThreadBody body = nullptr;
  const void* kernel = nullptr;
  unsigned index = 0;
  unsigned blocks = 0;
  int thread = 0;
  int thread_count = 0;
  Thread* threads = nullptr;
  nn::detail::SharedMemory shared = {};
  /// What the warp's lanes give to their next exchange, and gave to the last.
  Lanes offered = {};
  Lanes exchanged = {};
} running;

int dropped_barrier = 0;

void stop_at(Stop stop) {
  Thread& thread = running.threads[running.thread];
  thread.stop = stop;
  thread.fiber.suspend();
}

void run_threads() {
  for (;;) {
    running.threads[running.thread].barriers = 0;
    running.body(running.kernel, {running.thread, running.thread_count, running.shared},
                 running.index, running.blocks);
    stop_at(Stop::End);
  }
}

int own_lane() { return running.thread % kWarp; }

const Lanes& exchange(Stop kind, float value) {
  running.offered[own_lane()] = value;
  stop_at(kind);
  return running.exchanged;
}

int in_turn(int turn, int count) { return running.index % 2 == 0 ? turn : count - 1 - turn; }

/// Up to a barrier or the end.
Stop run_warp(int warp) {
  for (;;) {
    Stop common = Stop::End;
    for (int turn = 0; turn < kWarp; ++turn) {
      running.thread = warp * kWarp + in_turn(turn, kWarp);
      Thread& thread = running.threads[running.thread];
      thread.fiber.resume();
      require(turn == 0 || thread.stop == common,
              "all lanes of a warp must reach the same shuffle or barrier");
      common = thread.stop;
    }
    if (common == Stop::End || common == Stop::Barrier) return common;
    running.exchanged = running.offered;
  }
}

void run_block() {
  std::memset(&running.shared, 0xFF, sizeof running.shared);
  const int warps = running.thread_count / kWarp;
  for (Stop common = Stop::Barrier; common != Stop::End;) {
    common = run_warp(in_turn(0, warps));
    for (int turn = 1; turn < warps; ++turn) {
      require(run_warp(in_turn(turn, warps)) == common,
              "all warps of a block must reach the same barrier");
    }
  }
}

}  // namespace

void run_blocks(ThreadBody body, const void* kernel, unsigned blocks, unsigned threads) {
  require(threads % kWarp == 0 && threads <= kMostThreads, "a block must be 1 to 8 whole warps");
  if (running.threads == nullptr) running.threads = new Thread[kMostThreads];
  running.body = body;
  running.kernel = kernel;
  running.blocks = blocks;
  running.thread_count = static_cast<int>(threads);
  for (running.index = blocks; running.index-- > 0;) run_block();
}

}  // namespace tutti::simulator

void tutti_simulator_drop_barrier(int n) {
  const auto held = tutti::simulator::lock();
  tutti::simulator::dropped_barrier = n;
}

namespace tutti::nn::detail {

using namespace simulator;

void barrier() {
  if (++running.threads[running.thread].barriers != dropped_barrier) stop_at(Stop::Barrier);
}

unsigned ballot(bool vote) {
  const Lanes& votes = exchange(Stop::Ballot, vote ? 1 : 0);
  unsigned bits = 0;
  for (int lane = 0; lane < kWarp; ++lane) bits |= (votes[lane] != 0 ? 1U : 0U) << lane;
  return bits;
}

float shuffle_xor(float value, int mask) {
  const int other = own_lane() ^ mask;
  return exchange(Stop::Shuffle, value)[other];
}

// CUB is PTX, which a host cannot run. This is its tree of shuffles: neighbours first.
float reduce_warp(ReduceOp op, float value) {
  const Lanes& given = exchange(Stop::Reduction, value);
  if (own_lane() != 0) return NAN;
  Lanes values = given;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    for (int lane = 0; lane < kWarp; lane += 2 * distance) {
      values[lane] = combine(op, values[lane], values[lane + distance]);
    }
  }
  return values[0];
}

}  // namespace tutti::nn::detail
