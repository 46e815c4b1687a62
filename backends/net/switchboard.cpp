#include "backends/net/switchboard.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kTlsAdvice =
    "TLS's handshake failed: bytes are altered on their way, or another program answers there.";
constexpr Seconds kShortestRedial(0.001);
constexpr Seconds kLongestRedial(0.2);
constexpr std::chrono::milliseconds kListenersPause(100);

}  // namespace

const std::string_view Switchboard::kNetworkAdvice =
    "Ranks call each other on ports other than the master's. Let the range in TUTTI_PORTS through "
    "any firewall, Service or port forwarding, or name the network between the hosts in "
    "TUTTI_INTERFACE.";

Switchboard::Switchboard(const SetUp& set_up, const Options& options)
    : network_(set_up.network), rank_map_(set_up.rank_map), unix_lines_(options.unix_lines) {
  std::vector<Descriptor> sockets;
  std::string unix_name;
  int port = 0;
  if (options.listens_on_unix) {
    unix_name = "tutti-" + random_token(16);
    if (!sockets.emplace_back(listen_on(Address::unix_socket(unix_name))))
      fail_errno("listen on a Unix socket", ErrorKind::Startup);
  }
  if (options.listens_on_tcp) {
    const std::string& host = network_.listen_address;
    sockets.push_back(
        listen_in_range(host.empty() ? Address::any(0) : Address::numeric(host, 0).value(),
                        network_.ports, rank_map_.members[rank_map_.rank]));
    port = Address::local_end(sockets.back().get()).port();
  }
  endpoints_ = set_up.all_gather(pack(unix_name, port));
  key_ = network_.key.derive(pack(rank_map_.id, endpoints_));  // Good for these listeners alone.
  for (Descriptor& socket : sockets)
    listeners_.push_back({Acceptor(std::move(socket), key_of(rank_map_.rank))});
}

Key Switchboard::key_of(int listener) const { return key_.derive(pack(listener)); }

std::vector<Address> Switchboard::addresses_of(Line line) const {
  std::string unix_name;
  int port = 0;
  WireReader(endpoints_[line.peer]).unpack(unix_name, port);
  const int callee = rank_map_.members[line.peer];
  if (network_.hosts[callee] == network_.hosts[rank_map_.members[rank_map_.rank]] &&
      (line.number < unix_lines_ || port == 0)) {
    return {Address::unix_socket(unix_name)};
  }
  std::vector<Address> addresses;
  for (const std::string& host : network_.addresses[callee]) {
    if (const auto address = Address::numeric(host, port)) addresses.push_back(*address);
  }
  return addresses;
}

void Switchboard::call(Line line, int peers_number) {
  calls_.push_back({line, {rank_map_.rank, peers_number}, addresses_of(line), dialer_});
}

Seconds Switchboard::watch(std::vector<pollfd>& watched) {
  const std::size_t start = watched.size();
  Seconds limit = kForever;
  for (Listener& listener : listeners_) {
    listener.entries.first = watched.size() - start;
    listener.acceptor.watch(watched);
    listener.entries.end = watched.size() - start;
    if (Clock::now() >= listener.paused_until) continue;
    watched.back().fd = -1;
    limit = kListenersPause;
  }
  for (Call& call : calls_) {
    call.entries.first = watched.size() - start;
    if (call.attempt) call.attempt->watch(watched);
    call.entries.end = watched.size() - start;
    limit = std::min(limit, call.attempt ? call.attempt->time_left()
                                         : call.next_attempt - call.waited.elapsed());
  }
  return std::max(limit, Seconds(0));
}

void Switchboard::advance(std::span<pollfd> watched, const Handler& handler) {
  for (Listener& listener : listeners_) serve(listener, listener.entries.in(watched), handler);
  for (auto call = calls_.begin(); call != calls_.end();) {
    try {
      call =
          pursue(*call, call->entries.in(watched), handler) ? std::next(call) : calls_.erase(call);
    } catch (...) {
      calls_.erase(call);
      throw;
    }
  }
}

void Switchboard::serve(Listener& listener, std::span<pollfd> watched, const Handler& handler) {
  const auto admits = [&](Claim claim) {
    return claim.rank >= 0 && claim.rank < rank_map_.size() && claim.rank != rank_map_.rank &&
           handler.admits({claim.rank, claim.detail});
  };
  try {
    while (std::optional<Acceptor::Accepted> accepted = listener.acceptor.serve(watched, admits))
      handler.on_link({accepted->claim.rank, accepted->claim.detail}, std::move(accepted->link));
  } catch (const Error& error) {
    listener.paused_until = Clock::now() + kListenersPause;
    handler.on_cannot_accept(error);
  }
}

bool Switchboard::pursue(Call& call, std::span<const pollfd> watched, const Handler& handler) {
  const Seconds waited = call.waited.elapsed();
  if (!call.attempt) {
    if (waited < call.next_attempt) return true;
    call.attempt.emplace(call.dialer, call.addresses, key_of(call.line.peer), call.claim);
  } else if (std::ranges::none_of(watched, &pollfd::revents) && !call.attempt->is_due()) {
    return true;
  }
  std::optional<Dialer::Result> result = call.attempt->advance();
  if (!result) {
    if (call.attempt->is_in_handshake()) handler.on_unanswered(call.line);
    return true;
  }
  call.attempt.reset();
  if (result->link) {
    dialer_ = call.dialer;
    handler.on_link(call.line, std::move(result->link));
    return false;
  }
  // Ranks that encrypt have proved their token at the rendezvous.
  call.has_tls_failed |= key_.encrypts && result->refused + result->not_tutti > 0;
  call.next_attempt = waited + std::clamp(waited, kShortestRedial, kLongestRedial);
  return handler.should_retry(setback_of(call, *result));
}

std::optional<LinkSource::Setback> Switchboard::oldest_call() {
  if (calls_.empty()) return std::nullopt;
  return setback_of(calls_.front(), {});
}

LinkSource::Setback Switchboard::setback_of(Call& call, const Dialer::Result& result) const {
  return {call.line, call.waited.elapsed(), result.silent > 0,
          !key_.encrypts && result.refused > 0 && result.refused == call.addresses.size(),
          fmt::format("rank {} cannot reach rank {} at {}. {}", rank_map_.members[rank_map_.rank],
                      rank_map_.members[call.line.peer],
                      call.addresses.empty() ? "any address" : list_addresses(call.addresses),
                      call.has_tls_failed ? kTlsAdvice : kNetworkAdvice)};
}

}  // namespace tutti::detail
