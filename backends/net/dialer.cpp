#include "backends/net/dialer.h"

#include <algorithm>

namespace tutti::detail {
namespace {

constexpr Seconds kHeadStart(0.3);
constexpr Seconds kHeadStartBehindFirewall(0.005);

/// From 0.25 s to 4 s. After a full listen queue, a new connection is faster than TCP's retries.
Seconds time_to_connect(int failures) { return Seconds(0.25) * (1 << std::min(failures, 4)); }
/// From 1 s to 32 s, so that a listener that is only busy is not kept busy by repeated calls.
Seconds time_to_greet(std::size_t silences) {
  return Seconds(1 << std::min<std::size_t>(silences, 5));
}

}  // namespace

Dialer::Result Dialer::call(std::vector<Address>& addresses, const Key& key, Claim claim,
                            Deadline& deadline) {
  Result result;
  std::vector<Address> untried = addresses;
  while (std::optional<Winner> winner = race(untried, deadline)) {
    const Admission answer =
        introduce(winner->link, key, claim, deadline, time_to_greet(silences_));
    if (answer == Admission::Granted) {
      const auto worked =
          std::ranges::find(addresses, untried[winner->index].text(), &Address::text);
      std::rotate(addresses.begin(), worked, worked + 1);
      failures_ = 0;
      silences_ = 0;
      return {std::move(winner->link)};
    }
    result.refused += answer == Admission::Refused;
    result.not_tutti += answer == Admission::NotTutti;
    result.silent += answer == Admission::NoAnswer;
    untried.erase(untried.begin() + static_cast<std::ptrdiff_t>(winner->index));
  }
  ++failures_;
  silences_ += result.silent;
  return result;
}

std::optional<Dialer::Winner> Dialer::race(const std::vector<Address>& addresses,
                                           Deadline& deadline) {
  const Seconds head_start = has_met_firewall_ ? kHeadStartBehindFirewall : kHeadStart;
  std::vector<Descriptor> sockets;  // Those that have failed are empty.
  while (true) {
    if (sockets.size() < addresses.size())
      sockets.push_back(begin_connecting(addresses[sockets.size()]));
    const bool have_all_begun = sockets.size() == addresses.size();
    std::vector<pollfd> watched;
    watched.reserve(sockets.size());
    for (const Descriptor& socket : sockets) watched.push_back({socket.get(), POLLOUT, 0});

    const bool is_any_left =
        std::ranges::any_of(watched, [](const pollfd& entry) { return entry.fd >= 0; });
    Deadline step = deadline.at_most(have_all_begun ? time_to_connect(failures_) : head_start);
    if (!is_any_left || !step.await(watched)) {
      if (have_all_begun) return std::nullopt;
      continue;
    }
    for (std::size_t index = 0; index < sockets.size(); ++index) {
      if (watched[index].revents == 0) continue;
      if (Link link = finish_connecting(std::move(sockets[index]), addresses[index])) {
        has_met_firewall_ |= static_cast<bool>(sockets.front());
        return Winner{std::move(link), index};
      }
    }
  }
}

}  // namespace tutti::detail
