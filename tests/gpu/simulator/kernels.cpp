// The host's build of the very kernels that nvcc compiles.
#include <cstring>
#include <map>

#include "tests/gpu/simulator/costs.h"
#include "tests/gpu/simulator/machine.h"

namespace tutti::simulator {
namespace {

std::map<std::string_view, KernelBody>& bodies() {
  static auto& by_entry = *new std::map<std::string_view, KernelBody>;
  return by_entry;
}

template <class Kernel>
Kernel unpack(const void* arguments) {
  Kernel kernel;
  std::memcpy(&kernel, arguments, sizeof kernel);
  return kernel;
}

template <class Kernel>
void count_launch(const void* arguments);

template <class Kernel>
bool add_kernel(std::string_view entry) {
  const auto run = [](const void* arguments, unsigned /*blocks*/, unsigned /*threads*/) {
    const auto kernel = unpack<Kernel>(arguments);
    // Backwards, so that a kernel that counts on the CPU's order shows itself.
    for (std::int64_t i = kernel.count; i-- > 0;) kernel(i);
  };
  return bodies().emplace(entry, KernelBody{sizeof(Kernel), run, count_launch<Kernel>}).second;
}

/// Needs blocks.h, which must come after the macros below.
template <class Kernel>
bool add_block_kernel(std::string_view entry);

}  // namespace

const KernelBody* find_kernel(std::string_view entry) {
  const auto found = bodies().find(entry);
  return found == bodies().end() ? nullptr : &found->second;
}

}  // namespace tutti::simulator

#define TUTTI_KERNEL(Name) \
  [[maybe_unused]] const bool k##Name##Added = tutti::simulator::add_kernel<Name>("tutti_" #Name);
#define TUTTI_BLOCK_KERNEL(Name)               \
  [[maybe_unused]] const bool k##Name##Added = \
      tutti::simulator::add_block_kernel<Name>("tutti_" #Name);

#include "backends/cuda/nccl_kernels.h"
#include "nn/kernels/cuda/kernels.h"
#include "tests/gpu/simulator/blocks.h"
#include "tests/gpu/simulator/traffic.h"

namespace tutti::simulator {
namespace {

template <class Kernel>
void count_launch(const void* arguments) {
  const traffic::Bytes bytes = traffic::of(unpack<Kernel>(arguments));
  ++costs().kernels;
  costs().bytes_moved += bytes.value_or(0);
  if (!bytes) ++costs().kernels_of_unknown_bytes;
}

template <class Kernel>
bool add_block_kernel(std::string_view entry) {
  const auto run = [](const void* arguments, unsigned blocks, unsigned threads) {
    const auto kernel = unpack<Kernel>(arguments);
    const auto body = [](const void* own, nn::detail::Block block, unsigned index, unsigned count) {
      run_items(*static_cast<const Kernel*>(own), block, index, count);
    };
    run_blocks(body, &kernel, blocks, threads);
  };
  return bodies().emplace(entry, KernelBody{sizeof(Kernel), run, count_launch<Kernel>}).second;
}

}  // namespace
}  // namespace tutti::simulator
