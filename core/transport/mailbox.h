#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/transport/call.h"
#include "core/transport/rank_map.h"
#include "core/transport/streams.h"
#include "core/transport/task.h"

namespace tutti::detail {

/// Sends messages, and matches those that arrive with their receives.
///
/// Each peer's messages come in order over one stream. A receive that finds no match among the
/// *kept* messages is *posted*. A peer's stream is read only while a posted receive could be for
/// that peer. Each message that is read goes to the earliest posted receive that takes it, straight
/// into its buffer, or else is kept. An ordinary receive takes any message of its peer, so nothing
/// is kept unless receives select by tag, or a rank sends to itself.
///
/// A task may be destroyed unfinished only if the mailbox is never used again.
class Mailbox {
 public:
  Mailbox(Streams& lane, const RankMap& rank_map) : lane_(lane), rank_map_(rank_map) {}

  /// One send at a time for each peer, and any number of receives.
  Task send(const Call& call);
  Task receive(const Call& call);

  /// How many of `peer`'s messages have been read to their end. An *offer*, which is a header with
  /// `agrees_only`, does not count: its data may yet follow as an ordinary message.
  std::uint64_t arrived(int peer) const;
  /// The data of `peer`'s latest offer has come another way.
  void count_offer(int peer) { --inboxes_[peer].offers; }
  /// `peer` has left and all its messages have arrived. Reading on would find a broken link.
  void close(int peer) { inboxes_[peer].is_closed = true; }

 private:
  /// Goes before each message, so that the receiver can check it and name the sender's call.
  struct Header {
    std::uint64_t count = 0;
    std::uint64_t tag = 0;
    std::int32_t line = 0;
    DType dtype = {};
    std::uint8_t agrees_only = 0;
    std::array<char, 42> file = {};

    std::size_t data_bytes() const { return agrees_only != 0 ? 0 : count * size_of(dtype); }
  };

  struct Message {
    Header header;
    int peer = 0;
    /// Among that peer's messages, and in its stream. It is whole once more than `place` are read.
    std::uint64_t number = 0;
    std::uint64_t place = 0;
    /// Null unless it was kept.
    std::unique_ptr<std::byte[]> data = {};
  };

  struct Receive {
    const Call& call;
    std::optional<Message> match = {};
  };

  /// The reading end of a peer's stream.
  struct Inbox {
    Header header;
    std::span<std::byte> header_rest;
    /// Set once the header is whole.
    std::optional<std::span<std::byte>> data_rest;
    std::uint64_t read = 0;
    std::uint64_t offers = 0;
    bool is_closed = false;
  };

  static bool takes(const Call& receive, const Message& message);
  bool advance(const Receive& receive);
  void read_from(int peer);
  /// Gives the place for the data of `peer`'s next message.
  std::span<std::byte> deliver(int peer, const Header& header);
  void match(Receive& receive, Message message) const;

  Streams& lane_;
  const RankMap& rank_map_;
  /// Only for the peers that this rank has listened to.
  std::map<int, Inbox> inboxes_;
  std::vector<Receive*> posted_;
  std::list<Message> kept_;
  int last_asked_ = -1;
};

}  // namespace tutti::detail
