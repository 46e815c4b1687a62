#include "core/transport/header_exchange.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/fail.h"

namespace tutti::detail {
namespace {

/// Headers lie back to back, each aligned for any element type.
std::size_t padded_size(const CallHeader& header) {
  return sizeof header + round_up<std::size_t>(header.payload_size, alignof(CallHeader));
}

/// Appends the ranks of `count` hosts from `first` on, wrapping around. Returns how many they are.
std::size_t append_hosts(std::vector<int>& ranks, const Hosts& hosts, int first, int count) {
  const std::size_t before = ranks.size();
  for (int host = first; host < first + count; ++host) {
    const std::vector<int>& members = hosts.ranks_on(host % hosts.count());
    ranks.insert(ranks.end(), members.begin(), members.end());
  }
  return ranks.size() - before;
}

}  // namespace

HeaderExchange::HeaderExchange(Streams& streams, const RankMap& rank_map, const Hosts& hosts,
                               int radix, std::size_t payload_limit)
    : streams_(streams), rank_map_(rank_map), payload_limit_(payload_limit) {
  const int home = hosts.host_of(streams.rank());
  const int leader = hosts.ranks_on(home).front();
  if (streams.rank() == leader) {
    plan_for_leader(hosts, radix);
  } else {
    order_ = {streams.rank()};
    steps_ = {{{{leader, 1}}, {{leader, append_hosts(order_, hosts, home, hosts.count())}}}};
  }
  ends_.resize(order_.size());
}

void HeaderExchange::plan_for_leader(const Hosts& hosts, int radix) {
  const int count = hosts.count();
  const int home = hosts.host_of(streams_.rank());
  const auto leader_at = [&](int distance) { return hosts.ranks_on((home + distance) % count)[0]; };
  Step inward;
  Step outward;
  order_ = hosts.ranks_on(home);
  for (const int neighbour : std::span(order_).subspan(1)) {
    inward.receives.push_back({neighbour, 1});
    outward.sends.push_back({neighbour, static_cast<std::size_t>(hosts.rank_count())});
  }

  if (!inward.receives.empty()) steps_.push_back(inward);
  for (int held = 1; held < count; held *= radix) {
    Step& step = steps_.emplace_back();
    for (int distance = held; distance < std::min(count, held * radix); distance += held) {
      const int passed = std::min(held, count - distance);
      std::vector<int> sent;
      step.sends.push_back({leader_at(count - distance), append_hosts(sent, hosts, home, passed)});
      step.receives.push_back(
          {leader_at(distance), append_hosts(order_, hosts, home + distance, passed)});
    }
  }
  if (!outward.sends.empty()) steps_.push_back(outward);
}

bool HeaderExchange::send(Step& step) {
  bool is_done = true;
  for (Message& message : step.sends) is_done &= streams_.send(message.peer, message.unsent);
  return is_done;
}

Task HeaderExchange::run(CallHeader header, std::span<const std::byte> payload,
                         std::span<const CallHeader*> headers) {
  if (!store_) store_.reset(new std::byte[order_.size() * (sizeof header + payload_limit_)]);
  std::byte* const begin = store_.get();
  headers[order_[0]] = new (begin) CallHeader(header);
  ends_[0] = begin + padded_size(header);
  copy_bytes(begin + sizeof header, payload.data(), payload.size());
  std::fill(begin + sizeof header + payload.size(), ends_[0], std::byte{0});

  std::size_t stored = 1;
  for (Step& step : steps_) {
    for (Message& message : step.sends) message.unsent = {begin, ends_[message.headers - 1]};
    for (const Message& message : step.receives) {
      std::span<std::byte> incoming;
      const auto receive_while_sending = [&] {
        send(step);
        return streams_.receive(message.peer, incoming);
      };
      for (const std::size_t last = stored + message.headers; stored < last; ++stored) {
        std::byte* const start = ends_[stored - 1];
        const CallHeader* next = new (start) CallHeader;
        incoming = {start, sizeof header};
        co_await until(receive_while_sending);
        if (next->payload_size > payload_limit_) {
          fail(ErrorKind::BadData, "rank {} sent a garbled message. Check the backend.",
               rank_map_.members[message.peer]);
        }
        ends_[stored] = start + padded_size(*next);
        incoming = {start + sizeof header, ends_[stored]};
        co_await until(receive_while_sending);
        headers[order_[stored]] = next;
      }
    }
    co_await until([&] { return send(step); });
  }
}

}  // namespace tutti::detail
