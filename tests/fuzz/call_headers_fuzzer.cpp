// What arrives on the data lanes: the headers of collectives and messages, and the data behind
// them.
#include <algorithm>
#include <array>
#include <cstdint>

#include "core/transport/transport.h"

using namespace tutti;
using namespace tutti::detail;

namespace {

/// Peers that take anything, and between them say `bytes`.
struct Babble : Backend {
  explicit Babble(std::span<const std::byte> bytes) : rest(bytes) {}
  std::string name() const override { return "babble"; }
  std::size_t send(int, Lane, std::span<const std::byte> bytes) override { return bytes.size(); }
  std::size_t receive(int, Lane, std::span<std::byte> bytes) override {
    if (rest.empty()) throw Error(ErrorKind::RankLost, "the input has ended");
    const std::size_t size = std::min(bytes.size(), rest.size());
    std::copy_n(rest.begin(), size, bytes.begin());
    rest = rest.subspan(size);
    return size;
  }

  std::span<const std::byte> rest;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  if (size == 0) return 0;
  std::array<std::uint8_t, 3> input{};
  std::array<std::uint8_t, 3> output{};
  const std::array<std::size_t, 3> counts = {1, 1, 1};
  Call call{{CollectiveKind::AllReduce, output, output}};
  if (data[0] % 3 == 1)
    call = {{CollectiveKind::AllToAllUneven, input, output, Op::Sum, 0, counts, counts}};
  if (data[0] % 3 == 2) call = {{.output = output, .root = 1}, Purpose::Receive};
  call.count = call.is_uneven() ? 0 : output.size();

  Transport transport({0, 0, {0, 1, 2}},
                      std::make_unique<Babble>(std::as_bytes(std::span(data + 1, size - 1))),
                      TransportTuning{}.limited_to(64));
  for (Task task = transport.perform(call); !task.poll();) continue;
  return 0;
} catch (const Error&) {
  return 0;
}
