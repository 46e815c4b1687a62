// Both sides of the handshake. Without the key, no input may be admitted.
#include <cstdint>

#include "backends/net/handshake.h"
#include "tests/fuzz/fed_socket.h"

using namespace tutti;
using namespace tutti::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const Key key{derive_key("secret")};
  Deadline deadline(Seconds(10));
  test::FedSocket listener(input);
  if (introduce(listener.own, key, {1, 2}, deadline) == Admission::Granted) std::abort();
  test::FedSocket server(input);
  if (server.own.encrypt(TlsSession::Role::Client, key.bytes).shake_hands() == true) std::abort();

  const Address address = Address::unix_socket("tutti-fuzz-" + random_token(8));
  Acceptor acceptor(listen_on(address), key);
  const Link stranger = connect_to(address, deadline);
  send_all(stranger, input.substr(0, 4096), deadline);
  shutdown(stranger.socket().get(), SHUT_WR);
  for (int step = 0; step < 2; ++step) {  // It greets, and then it hears.
    Deadline one_step(Seconds(0));
    if (acceptor.accept(one_step)) std::abort();
  }
  return 0;
}
