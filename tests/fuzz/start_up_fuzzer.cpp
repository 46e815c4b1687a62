// What a rank reads at start-up: rank 0's reply, another rank's peer info, and torchrun's store.
#include <cstdint>

#include "backends/bootstrap/bootstrap_server.h"
#include "backends/bootstrap/topology.h"
#include "backends/bootstrap/torch_store.h"
#include "tests/fuzz/fed_socket.h"

using namespace tutti;
using namespace tutti::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  if (size == 0) return 0;
  const std::string input(reinterpret_cast<const char*>(data) + 1, size - 1);
  test::FedSocket socket(input);
  if (data[0] % 3 == 0) join_bootstrap(std::move(socket.own), 2, Seconds(10)).all_gather("peer");
  if (data[0] % 3 == 1) TorchStore(std::move(socket.own), Seconds(10)).get("key");
  if (data[0] % 3 == 2) PeerInfo::decode(input);
  return 0;
} catch (const Error&) {
  return 0;
}
