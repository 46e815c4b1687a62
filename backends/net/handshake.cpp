#include "backends/net/handshake.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kMagic = "tutti/1\n";
constexpr std::size_t kNonceSize = 24;
constexpr std::size_t kProofSize = kDigestSize;
constexpr std::size_t kGreetingSize = kMagic.size() + kNonceSize;
/// The part of a transcript that the proofs cover.
constexpr std::size_t kSignedSize = kGreetingSize + sizeof(Claim) + kNonceSize;
/// Beyond this the oldest unproven caller is dropped. If it was a rank, it calls again.
constexpr std::size_t kMostCallers = 128;

std::string proof(const std::string& key, std::string_view role, std::string_view transcript) {
  return mac_of(pack(role, transcript.substr(0, kSignedSize)), key);
}

/// A new socket's buffer always has room for a handshake's message.
void send_short(int socket, std::string_view message) {
  send(socket, message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace

Admission introduce(int socket, const std::string& key, Claim claim, Deadline& deadline) {
  const std::optional<std::string> greeting = receive_exactly(socket, kGreetingSize, deadline);
  if (!greeting) return Admission::NoAnswer;
  if (!greeting->starts_with(kMagic)) return Admission::NotTutti;
  const std::string statement = pack(claim.rank, claim.detail) + random_bytes(kNonceSize);
  const std::string transcript = *greeting + statement;
  send_short(socket, statement + proof(key, "caller", transcript));
  const std::optional<std::string> reply = receive_exactly(socket, kProofSize, deadline);
  if (!reply) return Admission::NoAnswer;
  return macs_match(proof(key, "listener", transcript), *reply) ? Admission::Granted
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
  if (!macs_match(proof(key_, "caller", transcript),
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
