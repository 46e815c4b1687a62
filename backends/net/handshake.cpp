#include "backends/net/handshake.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include <sodium.h>

#include "core/base/fail.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kMagic = "tutti/1\n";
constexpr std::size_t kNonceSize = 24;
constexpr std::size_t kProofSize = crypto_generichash_BYTES;
constexpr std::size_t kGreetingSize = kMagic.size() + kNonceSize;
/// The part of a transcript that the proofs cover.
constexpr std::size_t kSignedSize = kGreetingSize + sizeof(Claim) + kNonceSize;
/// Beyond this the oldest unproven caller is dropped. If it was a rank, it calls again.
constexpr std::size_t kMostCallers = 128;

void start_sodium() {
  if (sodium_init() < 0) fail(ErrorKind::System, "libsodium cannot start: it has no entropy.");
}

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string hash(std::string_view message, std::string_view key) {
  start_sodium();
  std::string digest(kProofSize, '\0');
  crypto_generichash(reinterpret_cast<unsigned char*>(digest.data()), digest.size(),
                     bytes_of(message), message.size(), bytes_of(key), key.size());
  return digest;
}

std::string proof(const std::string& key, std::string_view role, std::string_view transcript) {
  return hash(pack(role, transcript.substr(0, kSignedSize)), key);
}

bool proofs_match(std::string_view expected, std::string_view given) {
  return sodium_memcmp(expected.data(), given.data(), kProofSize) == 0;
}

/// A new socket's buffer always has room for a handshake's message.
void send_short(int socket, std::string_view message) {
  send(socket, message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace

std::string random_bytes(std::size_t size) {
  start_sodium();
  std::string bytes(size, '\0');
  randombytes_buf(bytes.data(), size);
  return bytes;
}

std::string to_hex(std::string_view bytes) {
  std::string text(2 * bytes.size(), '\0');
  sodium_bin2hex(text.data(), text.size() + 1, bytes_of(bytes), bytes.size());
  return text;
}

std::string derive_key(std::string_view material) { return hash(material, {}); }

Admission introduce(int socket, const std::string& key, Claim claim, Deadline& deadline) {
  const std::optional<std::string> greeting = receive_exactly(socket, kGreetingSize, deadline);
  if (!greeting) return Admission::NoAnswer;
  if (!greeting->starts_with(kMagic)) return Admission::NotTutti;
  const std::string statement = pack(claim.rank, claim.detail) + random_bytes(kNonceSize);
  const std::string transcript = *greeting + statement;
  send_short(socket, statement + proof(key, "caller", transcript));
  const std::optional<std::string> reply = receive_exactly(socket, kProofSize, deadline);
  if (!reply) return Admission::NoAnswer;
  return proofs_match(proof(key, "listener", transcript), *reply) ? Admission::Granted
                                                                  : Admission::Refused;
}

std::optional<Acceptor::Accepted> Acceptor::accept(Deadline& deadline) {
  do {
    std::erase_if(callers_, [](const Caller& caller) { return !caller.socket; });
    std::vector<pollfd> watched;
    watched.reserve(callers_.size() + 1);
    for (const Caller& caller : callers_) watched.push_back({caller.socket.get(), POLLIN, 0});
    watched.push_back({listener_.get(), POLLIN, 0});
    if (!deadline.await(watched)) break;
    for (std::size_t index = 0; index < callers_.size(); ++index) {
      if (watched[index].revents == 0) continue;
      if (std::optional<Accepted> accepted = hear(callers_[index])) return accepted;
    }
    if (watched.back().revents != 0) greet();
  } while (!deadline.has_expired());
  return std::nullopt;
}

void Acceptor::greet() {
  Descriptor socket = accept_from(listener_.get());
  if (!socket) return;
  if (callers_.size() >= kMostCallers) callers_.pop_front();
  std::string greeting = std::string(kMagic) + random_bytes(kNonceSize);
  send_short(socket.get(), greeting);
  callers_.push_back({std::move(socket), std::move(greeting)});
}

std::optional<Acceptor::Accepted> Acceptor::hear(Caller& caller) {
  std::array<char, kSignedSize + kProofSize> bytes{};
  std::string& transcript = caller.transcript;
  const ssize_t size =
      recv(caller.socket.get(), bytes.data(), bytes.size() - transcript.size(), MSG_DONTWAIT);
  if (size <= 0) {
    if (size == 0 || (errno != EAGAIN && errno != EINTR)) caller.socket = {};
    return std::nullopt;
  }
  transcript.append(bytes.data(), size);
  if (transcript.size() < bytes.size()) return std::nullopt;

  Accepted accepted{std::move(caller.socket), {}};
  if (!proofs_match(proof(key_, "caller", transcript),
                    std::string_view(transcript).substr(kSignedSize))) {
    ++refusals_;
    send_short(accepted.socket.get(), std::string(kProofSize, '\0'));
    return std::nullopt;
  }
  send_short(accepted.socket.get(), proof(key_, "listener", transcript));
  WireReader(std::string_view(transcript).substr(kGreetingSize))
      .unpack(accepted.claim.rank, accepted.claim.detail);
  return accepted;
}

}  // namespace tutti::detail
