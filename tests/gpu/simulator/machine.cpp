#include "tests/gpu/simulator/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "tests/gpu/simulator/costs.h"

namespace tutti::simulator {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kAddressSpace = std::size_t{32} << 30;

struct Allocation {
  std::size_t bytes;
  Memory kind;
  int card;
};

std::byte* reserve_addresses() {
  std::size_t bytes = kAddressSpace + 2 * kHugePage;
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, "out of addresses");
  madvise(start, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(std::align(kHugePage, kAddressSpace, start, bytes));
}

struct Machine {
  std::mutex mutex;
  std::deque<CUstream_st> streams;
  std::map<int, CUstream> default_streams;
  std::map<int, Card> states;
  std::map<std::string, long, std::less<>> counters;
  int seed = setting("TUTTI_SIMULATOR_SEED", 0);
  std::minstd_rand random{static_cast<unsigned>(seed)};

  std::byte* gpu_memory = reserve_addresses();
  std::size_t mapped = 0;
  std::size_t free_bytes = std::size_t{only_counts() ? 30U : 1U} << 30;
  std::map<const std::byte*, Allocation> allocations;
};

Machine& machine() {
  static Machine& only = *new Machine;
  return only;
}

thread_local std::array<int, 8> cards;
thread_local int card_depth = 0;
thread_local int queries_in_a_row = 0;

/// Outside this scope, touching GPU memory is a segmentation fault.
struct OnTheGpu {
  OnTheGpu() { allow(PROT_READ | PROT_WRITE); }
  ~OnTheGpu() { allow(PROT_NONE); }

  // In whole huge pages, which makes it many times faster.
  static void allow(int access) {
    mprotect(machine().gpu_memory, (machine().mapped / kHugePage + 1) * kHugePage, access);
  }
};

void poison(void* data, std::size_t bytes) {
  if (!only_counts()) std::memset(data, 0xFF, std::min(bytes, std::size_t{16} << 20));
}

bool run_to(Point point);

bool step(CUstream stream) {
  Task& task = stream->queue.front();
  if (!run_to(task.after) || (task.run && !task.run())) return false;
  stream->queue.pop_front();
  ++stream->finished;
  return true;
}

bool run_to(Point point) {
  if (reached(point)) return true;
  // Other streams go first, as far as they may: nothing orders them behind this one but events.
  std::vector<Point> awaited;
  for (std::uint64_t i = point.tasks - point.stream->finished; i-- > 0;) {
    if (const Point after = point.stream->queue[i].after; !reached(after)) awaited.push_back(after);
  }
  if (!std::ranges::all_of(awaited, run_to)) return false;

  Machine& m = machine();
  while (!reached(point)) {
    CUstream other = &m.streams[m.random() % m.streams.size()];
    const bool interleave =
        m.seed != 0 && !other->queue.empty() && reached(other->queue.front().after);
    if (interleave && step(other)) continue;
    if (!step(point.stream)) return false;
  }
  return true;
}

const std::pair<const std::byte* const, Allocation>* find(const void* data) {
  const auto* address = static_cast<const std::byte*>(data);
  auto next = machine().allocations.upper_bound(address);
  if (next == machine().allocations.begin()) return nullptr;
  const auto& found = *--next;
  return address < found.first + found.second.bytes ? &found : nullptr;
}

}  // namespace

void violation(std::string_view rule) {
  std::fprintf(stderr, "GPU simulator: %.*s\n", static_cast<int>(rule.size()), rule.data());
  std::abort();
}

std::unique_lock<std::mutex> lock() { return std::unique_lock(machine().mutex); }

int setting(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text ? std::stoi(text) : fallback;
}

void push_card(int card) { cards.at(card_depth++) = card; }

void pop_card() { require(card_depth-- > 0, "there is no context to pop"); }

int current_card() {
  require(card_depth > 0, "this call needs a current context");
  return cards.at(card_depth - 1);
}

CUstream create_stream() {
  machine().streams.push_back({.card = current_card()});
  return &machine().streams.back();
}

CUstream resolve(CUstream stream) {
  if (!stream) {
    CUstream& fallback = machine().default_streams[current_card()];
    return fallback ? fallback : fallback = create_stream();
  }
  require(stream->card == current_card(), "the stream belongs to another GPU");
  return stream;
}

Point end_of(CUstream stream) { return {stream, stream->finished + stream->queue.size()}; }

void enqueue(CUstream stream, Task task) {
  queries_in_a_row = 0;
  stream->queue.push_back(std::move(task));
}

bool reached(Point point) { return !point.stream || point.stream->finished >= point.tasks; }

bool advance_to(Point point) {
  if (const OnTheGpu scope; run_to(point)) return true;
  advance_all();
  return reached(point);
}

bool advance_all() {
  const OnTheGpu scope;
  bool is_idle = true;
  for (CUstream_st& stream : machine().streams) is_idle = run_to(end_of(&stream)) && is_idle;
  return is_idle;
}

bool note_query() { return ++queries_in_a_row >= 8; }

int bus_of(int card) { return card / setting("TUTTI_SIMULATOR_SLICES", 1); }

Card& state_of(int card) { return machine().states[card]; }

long& counter(std::string_view what) {
  const auto found = machine().counters.find(what);
  return found != machine().counters.end() ? found->second : machine().counters[std::string(what)];
}

void count_call(std::string_view function) {
  ++counter(function);
  ++counter("calls");
}

void* allocate(Memory kind, std::size_t bytes) {
  Machine& m = machine();
  std::byte* data = nullptr;
  if (kind == Memory::Pinned) {
    data = static_cast<std::byte*>(std::malloc(bytes));
    counter("pinned bytes") += static_cast<long>(bytes);
    poison(data, bytes);
  } else {
    if (bytes > m.free_bytes) return nullptr;
    m.free_bytes -= bytes;
    count_allocation(static_cast<std::int64_t>(bytes));
    data = m.gpu_memory + m.mapped;
    m.mapped += (bytes / kPage + 1) * kPage;
    require(m.mapped <= kAddressSpace, "out of addresses");
    const OnTheGpu scope;
    poison(data, bytes);
  }
  m.allocations[data] = {bytes, kind, current_card()};
  return data;
}

void release(Memory kind, void* data) {
  const auto freed = machine().allocations.extract(static_cast<std::byte*>(data));
  require(freed && freed.mapped().kind == kind, "freeing what was not allocated");
  if (kind == Memory::Pinned) {
    counter("pinned bytes") -= static_cast<long>(freed.mapped().bytes);
    return std::free(data);
  }
  machine().free_bytes += freed.mapped().bytes;
  const OnTheGpu scope;
  count_allocation(-static_cast<std::int64_t>(freed.mapped().bytes));
  poison(data, freed.mapped().bytes);
}

int card_of(const void* data) { return find(data) ? find(data)->second.card : -1; }

Memory kind_of(const void* data, std::size_t bytes) {
  const auto* found = find(data);
  if (!found) return Memory::Pageable;
  const auto& [start, allocation] = *found;
  require(static_cast<const std::byte*>(data) + bytes <= start + allocation.bytes,
          "a range runs past the end of its allocation");
  require(allocation.card == current_card(), "the memory belongs to another GPU");
  return allocation.kind;
}

void require_on_gpu(const void* data, std::size_t bytes) {
  require(bytes == 0 || kind_of(data, bytes) == Memory::Gpu, "this call needs GPU memory");
}

}  // namespace tutti::simulator
