#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "backends/net/dialer.h"
#include "backends/net/set_up.h"
#include "core/control/link_source.h"

namespace tutti::detail {

/// A rank's listeners, and its calls to those of the other ranks of a group. All calls and
/// handshakes run side by side.
class Switchboard : public LinkSource {
 public:
  struct Options {
    bool listens_on_unix = false;
    bool listens_on_tcp = false;
    /// On this many of the first lines, ranks of one host call each other through Unix sockets. On
    /// later ones they do so only if there is no TCP listener.
    int unix_lines = 0;
  };

  /// Collective.
  Switchboard(const SetUp& set_up, const Options& options);

  void call(Line line, int peers_number) override;
  Seconds watch(std::vector<pollfd>& watched) override;
  void advance(std::span<pollfd> watched, const Handler& handler) override;

  /// For the oldest call that has not succeeded yet, if there is one.
  std::optional<Setback> oldest_call();

  static const std::string_view kNetworkAdvice;

 private:
  /// Where an object's entries are among those of the last `watch`.
  struct Entries {
    std::size_t first = 0;
    std::size_t end = 0;

    std::span<pollfd> in(std::span<pollfd> all) const { return all.subspan(first, end - first); }
  };
  struct Listener {
    Acceptor acceptor;
    Entries entries = {};
    Clock::time_point paused_until = {};
  };
  struct Call {
    Line line;
    Claim claim;
    std::vector<Address> addresses;
    Dialer dialer;
    /// Empty between attempts.
    std::optional<Dialer::Attempt> attempt = {};
    Entries entries = {};
    Stopwatch waited = Stopwatch();
    Seconds next_attempt{0};
    bool has_tls_failed = false;
  };

  /// One for each listener: a wrong address may lead to another rank that has the same port.
  Key key_of(int listener) const;
  std::vector<Address> addresses_of(Line line) const;
  void serve(Listener& listener, std::span<pollfd> watched, const Handler& handler);
  /// False once the call is over.
  bool pursue(Call& call, std::span<const pollfd> watched, const Handler& handler);
  Setback setback_of(Call& call, const Dialer::Result& result) const;

  const Network network_;
  const RankMap rank_map_;
  const int unix_lines_;
  /// For each rank, the name of its Unix socket and its port.
  std::vector<std::string> endpoints_;
  Key key_;
  std::vector<Listener> listeners_;
  std::list<Call> calls_;
  /// What the last call that worked has learnt about the network.
  Dialer dialer_;
};

}  // namespace tutti::detail
