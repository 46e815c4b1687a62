#include "backends/net/handshake.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/base/fail.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kMagic = "tutti/2\n";
constexpr std::size_t kNonceSize = 24;
constexpr std::size_t kProofSize = kDigestSize;
constexpr std::size_t kStatementSize = kMagic.size() + sizeof(Claim) + kNonceSize;
constexpr std::size_t kGreetingSize = kMagic.size() + kNonceSize;
/// The part of a transcript that the proofs cover.
constexpr std::size_t kSignedSize = kStatementSize + kGreetingSize;
/// Beyond this the oldest unproven caller is dropped. If it was a rank, it calls again.
constexpr std::size_t kMostCallers = 128;

std::string proof(const Key& key, std::string_view role, std::string_view transcript) {
  return mac_of(pack(role, transcript.substr(0, kSignedSize)), key.bytes);
}

std::string psk_of(const Key& key) { return mac_of(pack("tls"), key.bytes); }

/// Unix sockets stay on their host, and carry open files, which TLS cannot.
bool needs_tls(const Link& link, const Key& key) {
  return key.encrypts && Address::local_end(link.socket().get()).family() != AF_UNIX;
}

/// A new socket's buffer always has room for a handshake's message.
void send_short(const Link& link, std::string_view message) {
  link.send(std::as_bytes(std::span(message)));
}

/// Nothing if it has succeeded.
std::optional<Admission> start_tls(Link& link, const Key& key, Deadline& deadline) {
  TlsSession& tls = link.encrypt(TlsSession::Role::Client, psk_of(key));
  std::optional<bool> is_complete = tls.shake_hands();
  while (is_complete == false && deadline.await(link.watch(POLLIN)))
    is_complete = tls.shake_hands();
  if (is_complete == true) return std::nullopt;
  if (tls.fault() == TlsSession::Fault::None) return Admission::NoAnswer;
  return tls.fault() == TlsSession::Fault::OtherKey ? Admission::Refused : Admission::NotTutti;
}

/// Once TLS's handshake has shown that this is the right listener, altered bytes are an error. A
/// new call might be in vain, since the listener may have admitted this one.
Admission lack_of_answer(const Link& link, int caller) {
  if (const std::optional<std::string> tampering = link.tampering())
    fail(ErrorKind::Startup, "a connection that rank {} was opening {}", caller, *tampering);
  return Admission::NoAnswer;
}

Error disagreement_on_encryption(int caller, bool caller_encrypts) {
  return {ErrorKind::Mismatch,
          fmt::format("ranks disagree on encryption: rank {} has TUTTI_ENCRYPT={:d}, and the rank "
                      "that it called has {:d}. Give all ranks the same TUTTI_ENCRYPT.",
                      caller, caller_encrypts, !caller_encrypts),
          {caller}};
}

}  // namespace

Admission introduce(Link& link, const Key& key, Claim claim, Deadline& deadline,
                    Seconds time_to_greet) {
  Deadline briefly = deadline.at_most(time_to_greet);
  if (needs_tls(link, key)) {
    if (const std::optional<Admission> failure = start_tls(link, key, briefly)) return *failure;
  }
  const std::string statement =
      std::string(kMagic) + pack(claim.rank, claim.detail) + random_bytes(kNonceSize);
  send_short(link, statement);
  const std::optional<std::string> greeting = receive_exactly(link, kGreetingSize, briefly);
  if (!greeting) return lack_of_answer(link, claim.rank);
  if (!greeting->starts_with(kMagic)) return Admission::NotTutti;
  const std::string transcript = statement + *greeting;
  send_short(link, proof(key, "caller", transcript));
  const std::optional<std::string> reply = receive_exactly(link, kProofSize, deadline);
  if (!reply) return lack_of_answer(link, claim.rank);
  if (macs_match(proof(key, "listener", transcript), *reply)) return Admission::Granted;
  if (macs_match(proof(key, "disagreement", transcript), *reply))
    throw disagreement_on_encryption(claim.rank, key.encrypts);
  return Admission::Refused;
}

std::optional<Acceptor::Accepted> Acceptor::accept(Deadline& deadline) {
  do {
    std::erase_if(callers_, [](const Caller& caller) { return !caller.link; });
    std::vector<pollfd> watched;
    watched.reserve(callers_.size() + 1);
    for (const Caller& caller : callers_) watched.push_back(caller.link.watch(POLLIN));
    watched.push_back({listener_.get(), POLLIN, 0});
    if (!deadline.await(watched)) break;
    for (std::size_t index = 0; index < callers_.size(); ++index) {
      if (watched[index].revents == 0) continue;
      if (std::optional<Accepted> accepted = hear(callers_[index])) return accepted;
    }
    if (watched.back().revents != 0) take_call();
  } while (!deadline.has_expired());
  return std::nullopt;
}

void Acceptor::take_call() {
  Link link = accept_from(listener_.get());
  if (!link) return;
  if (callers_.size() >= kMostCallers) callers_.pop_front();
  callers_.push_back({std::move(link), {}});
  hear(callers_.back());  // It has usually spoken already, but can have no proof yet.
}

std::optional<Acceptor::Accepted> Acceptor::hear(Caller& caller) {
  std::string& transcript = caller.transcript;
  if (transcript.size() >= kSignedSize)
    return receive_until(caller, kSignedSize + kProofSize) ? judge(caller) : std::nullopt;

  if (transcript.empty() && caller.link.tls() == nullptr) {
    std::byte first{};
    if (caller.link.peek({&first, 1}) == 0U) return std::nullopt;
    if (first == kTlsHandshakeByte) caller.link.encrypt(TlsSession::Role::Server, psk_of(key_));
  }
  if (!receive_until(caller, kStatementSize)) return std::nullopt;
  const std::string greeting = std::string(kMagic) + random_bytes(kNonceSize);
  send_short(caller.link, greeting);
  transcript += greeting;
  return std::nullopt;
}

bool Acceptor::receive_until(Caller& caller, std::size_t size) {
  std::array<char, std::max(kStatementSize, kProofSize)> bytes{};
  const std::span<char> due = std::span(bytes).first(size - caller.transcript.size());
  const std::optional<std::size_t> received = caller.link.receive(std::as_writable_bytes(due));
  if (!received) {
    TlsSession* const tls = caller.link.tls();
    refusals_ += tls != nullptr && tls->fault() == TlsSession::Fault::OtherKey;
    caller.link = {};
    return false;
  }
  caller.transcript.append(due.data(), *received);
  return caller.transcript.size() == size;
}

std::optional<Acceptor::Accepted> Acceptor::judge(Caller& caller) {
  const std::string_view transcript = caller.transcript;
  Accepted accepted{std::move(caller.link), {}};
  if (!macs_match(proof(key_, "caller", transcript), transcript.substr(kSignedSize))) {
    ++refusals_;
    send_short(accepted.link, std::string(kProofSize, '\0'));
    return std::nullopt;
  }
  WireReader(transcript.substr(kMagic.size())).unpack(accepted.claim.rank, accepted.claim.detail);
  const bool caller_encrypts = accepted.link.tls() != nullptr;
  if (caller_encrypts != needs_tls(accepted.link, key_)) {
    send_short(accepted.link, proof(key_, "disagreement", transcript));
    throw disagreement_on_encryption(accepted.claim.rank, caller_encrypts);
  }
  send_short(accepted.link, proof(key_, "listener", transcript));
  return accepted;
}

}  // namespace tutti::detail
