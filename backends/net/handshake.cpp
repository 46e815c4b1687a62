#include "backends/net/handshake.h"

#include <algorithm>
#include <array>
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
void send_short(const Link& link, std::string_view message) {
  link.send(std::as_bytes(std::span(message)));
}

}  // namespace

Admission introduce(const Link& link, const std::string& key, Claim claim, Deadline& deadline,
                    Seconds time_to_greet) {
  const std::string statement = pack(claim.rank, claim.detail) + random_bytes(kNonceSize);
  send_short(link, statement);
  Deadline briefly = deadline.at_most(time_to_greet);
  const std::optional<std::string> greeting = receive_exactly(link, kGreetingSize, briefly);
  if (!greeting) return Admission::NoAnswer;
  if (!greeting->starts_with(kMagic)) return Admission::NotTutti;
  const std::string transcript = *greeting + statement;
  send_short(link, proof(key, "caller", transcript));
  const std::optional<std::string> reply = receive_exactly(link, kProofSize, deadline);
  if (!reply) return Admission::NoAnswer;
  return macs_match(proof(key, "listener", transcript), *reply) ? Admission::Granted
                                                                : Admission::Refused;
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
    if (watched.back().revents != 0) greet();
  } while (!deadline.has_expired());
  return std::nullopt;
}

void Acceptor::greet() {
  Link link = accept_from(listener_.get());
  if (!link) return;
  if (callers_.size() >= kMostCallers) callers_.pop_front();
  std::string greeting = std::string(kMagic) + random_bytes(kNonceSize);
  send_short(link, greeting);
  callers_.push_back({std::move(link), std::move(greeting)});
}

std::optional<Acceptor::Accepted> Acceptor::hear(Caller& caller) {
  std::array<char, kSignedSize + kProofSize> bytes{};
  std::string& transcript = caller.transcript;
  const std::span<char> due = std::span(bytes).subspan(transcript.size());
  const std::optional<std::size_t> size = caller.link.receive(std::as_writable_bytes(due));
  if (!size) {
    caller.link = {};
    return std::nullopt;
  }
  transcript.append(due.data(), *size);
  if (transcript.size() < bytes.size()) return std::nullopt;

  Accepted accepted{std::move(caller.link), {}};
  if (!macs_match(proof(key_, "caller", transcript),
                  std::string_view(transcript).substr(kSignedSize))) {
    ++refusals_;
    send_short(accepted.link, std::string(kProofSize, '\0'));
    return std::nullopt;
  }
  send_short(accepted.link, proof(key_, "listener", transcript));
  WireReader(std::string_view(transcript).substr(kGreetingSize))
      .unpack(accepted.claim.rank, accepted.claim.detail);
  return accepted;
}

}  // namespace tutti::detail
