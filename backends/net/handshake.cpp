#include "backends/net/handshake.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "backends/net/open_files.h"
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

/// Beyond this the oldest unproven caller is dropped. If it was a rank, it calls again. Strangers
/// must leave most of the descriptors to the job.
std::size_t most_callers() { return std::clamp<std::size_t>(most_open_files() / 8, 4, 128); }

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

/// Whether `transcript` has grown to `size`, or nothing if the connection has ended.
std::optional<bool> extend(std::string& transcript, std::size_t size, const Link& link) {
  std::array<char, std::max({kStatementSize, kGreetingSize, kProofSize})> bytes{};
  const std::span<char> due = std::span(bytes).first(size - transcript.size());
  const std::optional<std::size_t> received = link.receive(std::as_writable_bytes(due));
  if (!received) return std::nullopt;
  transcript.append(due.data(), *received);
  return transcript.size() == size;
}

Admission failure_of(TlsSession& tls) {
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

std::optional<Admission> Introduction::advance(Link& link) {
  if (transcript_.empty()) {
    if (link.tls() == nullptr && needs_tls(link, key_))
      link.encrypt(TlsSession::Role::Client, psk_of(key_));
    if (TlsSession* const tls = link.tls()) {
      const std::optional<bool> is_complete = tls->shake_hands();
      if (!is_complete) return failure_of(*tls);
      if (!*is_complete) return std::nullopt;
    }
    transcript_ = std::string(kMagic) + pack(claim_.rank, claim_.detail) + random_bytes(kNonceSize);
    send_short(link, transcript_);
  }
  while (true) {
    const bool awaits_proof = was_greeted();
    const std::optional<bool> is_whole =
        extend(transcript_, kSignedSize + (awaits_proof ? kProofSize : 0), link);
    if (!is_whole) return lack_of_answer(link, claim_.rank);
    if (!*is_whole) return std::nullopt;
    if (awaits_proof) break;
    if (transcript_.compare(kStatementSize, kMagic.size(), kMagic) != 0) return Admission::NotTutti;
    send_short(link, proof(key_, "caller", transcript_));
  }
  const std::string_view reply = std::string_view(transcript_).substr(kSignedSize);
  if (macs_match(proof(key_, "listener", transcript_), reply)) return Admission::Granted;
  if (macs_match(proof(key_, "disagreement", transcript_), reply))
    throw disagreement_on_encryption(claim_.rank, key_.encrypts);
  return Admission::Refused;
}

bool Introduction::was_greeted() const { return transcript_.size() >= kSignedSize; }

Admission introduce(Link& link, const Key& key, Claim claim, Deadline& deadline) {
  Introduction introduction(key, claim);
  do {
    if (const std::optional<Admission> answer = introduction.advance(link)) return *answer;
  } while (deadline.await(link.watch(POLLIN)));
  return Admission::NoAnswer;
}

std::optional<Acceptor::Accepted> Acceptor::accept(Deadline& deadline) {
  do {
    std::vector<pollfd> watched;
    watch(watched);
    if (!deadline.await(watched)) break;
    if (std::optional<Accepted> accepted = serve(watched)) return accepted;
  } while (!deadline.has_expired());
  return std::nullopt;
}

void Acceptor::watch(std::vector<pollfd>& watched) {
  std::erase_if(callers_, [](const Caller& caller) { return !caller.link; });
  for (const Caller& caller : callers_) watched.push_back(caller.link.watch(POLLIN));
  watched.push_back({listener_.get(), POLLIN, 0});
}

std::optional<Acceptor::Accepted> Acceptor::serve(std::span<pollfd> watched, const Admits& admits) {
  for (std::size_t index = 0; index + 1 < watched.size(); ++index) {
    if (std::exchange(watched[index].revents, 0) == 0) continue;
    if (std::optional<Accepted> accepted = hear(callers_[index], admits)) return accepted;
  }
  if (watched.back().revents != 0) take_call();
  return std::nullopt;
}

void Acceptor::take_call() {
  Link link = accept_from(listener_.get());
  if (!link) return;
  if (callers_.size() >= most_callers()) callers_.pop_front();
  callers_.push_back({std::move(link), {}});
  hear(callers_.back(), {});  // It has usually spoken already, but can have no proof yet.
}

std::optional<Acceptor::Accepted> Acceptor::hear(Caller& caller, const Admits& admits) {
  std::string& transcript = caller.transcript;
  if (transcript.size() >= kSignedSize)
    return receive_until(caller, kSignedSize + kProofSize) ? judge(caller, admits) : std::nullopt;

  if (transcript.empty() && caller.link.tls() == nullptr) {
    std::byte first{};
    if (caller.link.peek({&first, 1}) == 0U) return std::nullopt;
    if (first == kTlsHandshakeByte) {
      Link link = std::move(caller.link);  // If this throws, the caller must not be heard again.
      link.encrypt(TlsSession::Role::Server, psk_of(key_));
      caller.link = std::move(link);
    }
  }
  if (!receive_until(caller, kStatementSize)) return std::nullopt;
  const std::string greeting = std::string(kMagic) + random_bytes(kNonceSize);
  send_short(caller.link, greeting);
  transcript += greeting;
  return std::nullopt;
}

bool Acceptor::receive_until(Caller& caller, std::size_t size) {
  if (const std::optional<bool> is_whole = extend(caller.transcript, size, caller.link))
    return *is_whole;
  TlsSession* const tls = caller.link.tls();
  refusals_ += tls != nullptr && tls->fault() == TlsSession::Fault::OtherKey;
  caller.link = {};
  return false;
}

std::optional<Acceptor::Accepted> Acceptor::judge(Caller& caller, const Admits& admits) {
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
  if (admits && !admits(accepted.claim)) {
    send_short(accepted.link, std::string(kProofSize, '\0'));
    return std::nullopt;
  }
  send_short(accepted.link, proof(key_, "listener", transcript));
  return accepted;
}

}  // namespace tutti::detail
