// libcuda.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "tests/gpu/simulator/controls.h"
#include "tests/gpu/simulator/costs.h"
#include "tests/gpu/simulator/machine.h"

using namespace tutti::simulator;

struct CUctx_st {
  int card;
};

struct CUevent_st {
  int card;
  Point point = {};
};

/// Its kernels are loaded one by one, when they are asked for.
struct CUmod_st {
  std::string_view image;
  std::set<CUfunction> loaded = {};
};

namespace {

std::deque<CUmod_st>& modules = *new std::deque<CUmod_st>;
[[maybe_unused]] auto& enumerated = *new std::map<CUfunction, CUmodule>;

pid_t owner = 0;
std::vector<CUctx_st>& visible = *new std::vector<CUctx_st>;

int event_waits = 0;
int dropped_wait = 0;
std::thread::id only_driving_thread;
thread_local int host_waits = 0;

/// The header of what nvcc -fatbin writes.
struct Fatbin {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t body_bytes;
};

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUfunction function_of(std::string_view entry) {
  return reinterpret_cast<CUfunction>(const_cast<KernelBody*>(find_kernel(entry)));
}

[[maybe_unused]] std::set<CUfunction> functions_in(CUmodule module) {
  const std::string_view image = module->image;
  std::set<CUfunction> functions;
  for (auto at = image.find("tutti_"); at != image.npos; at = image.find("tutti_", at + 1)) {
    functions.insert(function_of(image.substr(at, image.find('\0', at) - at)));
  }
  functions.erase(nullptr);
  return functions;
}

/// Waits for any load of a kernel to end.
std::unique_lock<std::mutex> lock_context() {
  const auto is_loading = [](const CUctx_st& one) { return state_of(one.card).is_loading; };
  for (;; usleep(100)) {
    if (auto held = lock(); std::ranges::none_of(visible, is_loading)) return held;
  }
}

/// Loading code waits for NCCL's kernels, and meanwhile blocks the calls of all other threads.
void load_code() {
  auto held = lock_context();
  Card& card = state_of(current_card());
  if (reached(card.last_collective)) return;
  ++counter("loads beside NCCL");
  card.is_loading = true;
  while (!advance_to(card.last_collective)) {
    held.unlock();
    usleep(100);
    held.lock();
  }
  card.is_loading = false;
}

/// Runs `body` under the lock. Like the driver, fails before cuInit and in a forked child.
template <class Body>
CUresult call(Body body, std::string_view function = __builtin_FUNCTION()) {
  if (owner != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  const auto held = lock_context();
  if (function == "cuEventQuery") {
    ++counter(function);
  } else {
    count_call(function);
  }
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return CUDA_SUCCESS;
  } else {
    return body();
  }
}

template <class Work>
void queue_work(CUstream stream, const Work& work) {
  enqueue(resolve(stream), {.run = [work] { return only_counts() || (work(), true); }});
}

}  // namespace

int tutti_simulator_host_waits() { return host_waits; }

void tutti_simulator_drop_event_wait(int n) {
  const auto held = lock();
  dropped_wait = event_waits + n;
}

void tutti_simulator_drive_alone(bool on) {
  const auto held = lock();
  only_driving_thread = on ? std::this_thread::get_id() : std::thread::id();
}

int tutti_simulator_event_waits() {
  const auto held = lock();
  return event_waits;
}

long tutti_simulator_count(const char* what) {
  const auto held = lock();
  return counter(what);
}

CUresult cuInit(unsigned /*flags*/) {
  owner = getpid();
  const int cards = setting("TUTTI_SIMULATOR_GPUS", 4);
  if (const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream list(chosen);
    for (int card = 0; list >> card && card >= 0 && card < cards; list.ignore()) {
      visible.push_back({card});
    }
  } else {
    for (int card = 0; card < cards; ++card) visible.push_back({card});
  }
  return visible.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = setting("TUTTI_SIMULATOR_DRIVER_VERSION", CUDA_VERSION);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "simulated error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] { *count = static_cast<int>(visible.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call([&] { *device = ordinal; });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return call([&] { std::memset(uuid, visible.at(device).card, sizeof *uuid); });
}

CUresult cuDeviceGetPCIBusId(char* text, int size, CUdevice device) {
  return call(
      [&] { std::snprintf(text, size, "0000:%02x:00.0", bus_of(visible.at(device).card)); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] { *context = &visible.at(device); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call([&] { push_card(context->card); });
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) { return call(pop_card); }

CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  return call([&] {
    current_card();
    *lowest = 0;
    *highest = -5;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return call([&] {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    *address = reinterpret_cast<CUdeviceptr>(allocate(Memory::Gpu, bytes));
    return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  // It waits for the whole card.
  while (call([] { return advance_all() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }) ==
         CUDA_ERROR_NOT_READY) {
    usleep(100);
  }
  return call([&] {
    ++costs().waits;
    release(Memory::Gpu, pointer(address));
  });
}

CUresult cuMemFreeHost(void* data) {
  return call([&] { release(Memory::Pinned, data); });
}

CUresult cuMemHostAlloc(void** data, std::size_t bytes, unsigned /*flags*/) {
  return call([&] { *data = allocate(Memory::Pinned, bytes); });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return call([&] {
    require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, "that attribute is not simulated");
    for (int ordinal = 0; ordinal < static_cast<int>(visible.size()); ++ordinal) {
      if (visible[ordinal].card != card_of(pointer(address))) continue;
      *static_cast<int*>(value) = ordinal;
      return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return call([&] {
    require(kind_of(pointer(to), bytes) != Memory::Pageable &&
                kind_of(pointer(from), bytes) != Memory::Pageable,
            "a copy of pageable memory may block the host");
    require(to + bytes <= from || from + bytes <= to, "a copy must not overlap itself");
    count_copy(pointer(to), pointer(from), bytes);
    queue_work(stream, [=] { std::memcpy(pointer(to), pointer(from), bytes); });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream stream) {
  return call([&] {
    require_on_gpu(pointer(to), bytes);
    count_copy(pointer(to), nullptr, bytes);
    queue_work(stream, [=] { std::memset(pointer(to), value, bytes); });
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return call([&] {
    require(flags == CU_STREAM_NON_BLOCKING, "blocking streams are not simulated");
    *stream = create_stream();
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call([&] { stream->card = -1; });  // Its work still runs, but it takes no more.
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return call([&] {
    if (++event_waits != dropped_wait) enqueue(resolve(stream), {.after = event->point});
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return call([&] { *event = new CUevent_st{current_card()}; });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call([&] {
    require(event->card == resolve(stream)->card, "an event and its stream must share a context");
    event->point = end_of(resolve(stream));
  });
}

CUresult cuEventQuery(CUevent event) {
  return call([&] {
    if (reached(event->point)) return CUDA_SUCCESS;
    const bool drives = only_driving_thread == std::thread::id() ||
                        only_driving_thread == std::this_thread::get_id();
    if (!note_query() || !drives || !advance_to(event->point)) return CUDA_ERROR_NOT_READY;
    ++host_waits;
    ++costs().waits;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  load_code();
  return call([&] {
    const auto* header = static_cast<const Fatbin*>(image);
    if (header->magic != 0xBA55ED50) return CUDA_ERROR_INVALID_IMAGE;
    modules.push_back(
        {{static_cast<const char*>(image), header->header_bytes + header->body_bytes}});
    *module = &modules.back();
    return CUDA_SUCCESS;
  });
}

// The entry must be in what nvcc compiled, although it is the host's build of it that runs.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* entry) {
  *function = function_of(entry);
  if (!*function || module->image.find({entry, std::strlen(entry) + 1}) == module->image.npos) {
    return CUDA_ERROR_NOT_FOUND;
  }
  if (auto held = lock(); module->loaded.insert(*function).second) {
    held.unlock();
    load_code();
  }
  return call([] {});
}

#if CUDA_VERSION >= 12040
CUresult cuModuleGetFunctionCount(unsigned* count, CUmodule module) {
  return call([&] { *count = functions_in(module).size(); });
}

CUresult cuModuleEnumerateFunctions(CUfunction* functions, unsigned count, CUmodule module) {
  return call([&] {
    const std::set<CUfunction> all = functions_in(module);
    std::copy_n(all.begin(), std::min<std::size_t>(count, all.size()), functions);
    for (CUfunction function : all) enumerated[function] = module;
  });
}

CUresult cuFuncLoad(CUfunction function) {
  if (auto held = lock(); enumerated.at(function)->loaded.insert(function).second) {
    held.unlock();
    load_code();
  }
  return call([] {});
}
#endif

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned /*grid_y*/,
                        unsigned /*grid_z*/, unsigned block_x, unsigned /*block_y*/,
                        unsigned /*block_z*/, unsigned /*shared_bytes*/, CUstream stream,
                        void** parameters, void** /*extra*/) {
  return call([&] {
    const auto* body = reinterpret_cast<const KernelBody*>(function);
    require(grid_x > 0 && block_x > 0 && block_x <= 1024, "invalid launch configuration");
    const std::string arguments(static_cast<const char*>(parameters[0]), body->argument_bytes);
    body->count(arguments.data());
    queue_work(stream, [=] { body->run(arguments.data(), grid_x, block_x); });
  });
}
