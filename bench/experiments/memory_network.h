// Runs the transports of any number of ranks in one thread, over byte streams in memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include <tutti/backend.h>

#include "core/base/ranks.h"
#include "core/transport/transport.h"

namespace tutti::bench {

class MemoryNetwork {
 public:
  /// What a rank has sent. A message is a piece that Tutti offers, however many calls it takes.
  struct Traffic {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
  };

  /// A stream holds at most `capacity` bytes that have not been received.
  MemoryNetwork(const detail::Hosts& hosts, const detail::TransportTuning& tuning,
                std::size_t capacity)
      : capacity_(capacity), inboxes_(hosts.rank_count()), traffic_(hosts.rank_count()) {
    const std::vector<int> members = detail::all_ranks(hosts.rank_count());
    for (const int rank : members) {
      transports_.emplace_back(detail::RankMap{0, rank, members}, hosts,
                               std::make_unique<End>(*this, rank), tuning);
    }
  }
  MemoryNetwork(const MemoryNetwork&) = delete;
  MemoryNetwork& operator=(const MemoryNetwork&) = delete;

  /// Runs one call on each rank, and returns each rank's error, if any.
  std::vector<std::optional<Error>> run(std::span<const detail::Call> calls) {
    std::ranges::fill(traffic_, Traffic{});
    std::vector<detail::Task> tasks;
    for (const detail::Call& call : calls) tasks.push_back(transports_[tasks.size()].perform(call));
    std::vector<std::optional<Error>> errors(calls.size());
    for (std::size_t left = calls.size(); left > 0;) {
      const std::size_t left_before = left;
      has_moved_ = false;
      for (std::size_t rank = 0; rank < calls.size(); ++rank) {
        try {
          if (!tasks[rank] || !tasks[rank].poll()) continue;
        } catch (const Error& error) {
          errors[rank] = error;
        }
        tasks[rank] = {};
        --left;
      }
      if (!has_moved_ && left == left_before) throw std::logic_error("the ranks are deadlocked");
    }
    if (!std::ranges::all_of(inboxes_, &Inbox::empty))
      throw std::logic_error("bytes are left over");
    return errors;
  }

  /// The most that any rank sent in the last run.
  Traffic busiest() const {
    return {std::ranges::max(traffic_, {}, &Traffic::messages).messages,
            std::ranges::max(traffic_, {}, &Traffic::bytes).bytes};
  }

 private:
  /// The unread bytes from each sender that has some.
  using Inbox = std::unordered_map<int, std::string>;

  struct End : Backend {
    End(MemoryNetwork& all, int own_rank) : network(all), rank(own_rank) {}

    std::string name() const override { return "memory"; }

    std::size_t send(int peer, Lane /*lane*/, std::span<const std::byte> bytes) override {
      std::string& unread = network.inboxes_[peer][rank];
      const std::size_t size = std::min(bytes.size(), network.capacity_ - unread.size());
      unread.append(reinterpret_cast<const char*>(bytes.data()), size);
      network.traffic_[rank].messages += size == bytes.size() ? 1 : 0;
      network.traffic_[rank].bytes += size;
      network.has_moved_ |= size > 0;
      return size;
    }

    std::size_t receive(int peer, Lane /*lane*/, std::span<std::byte> bytes) override {
      Inbox& inbox = network.inboxes_[rank];
      const auto entry = inbox.find(peer);
      if (entry == inbox.end()) return 0;
      const std::size_t size =
          entry->second.copy(reinterpret_cast<char*>(bytes.data()), bytes.size());
      if (entry->second.erase(0, size).empty()) inbox.erase(entry);
      network.has_moved_ = true;
      return size;
    }

    MemoryNetwork& network;
    int rank;
  };

  std::size_t capacity_;
  std::vector<Inbox> inboxes_;
  std::vector<Traffic> traffic_;
  std::deque<detail::Transport> transports_;
  bool has_moved_ = false;
};

}  // namespace tutti::bench
