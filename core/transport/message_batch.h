#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "core/transport/streams.h"

namespace tutti::detail {

/// Messages to and from a few peers, all moving at once. Unlike in a `Round`, a peer may have
/// several, which move in the order in which they were added. Messages of a rank to itself are
/// ignored.
class MessageBatch {
 public:
  explicit MessageBatch(Streams& streams) : streams_(streams) {}

  void send(int peer, std::span<const std::byte> bytes) { add(sends_, peer, bytes); }
  void receive(int peer, std::span<std::byte> bytes) { add(receives_, peer, bytes); }

  /// True once all have moved. The batch is then empty.
  bool advance() {
    move(sends_, &Streams::send);
    move(receives_, &Streams::receive);
    return sends_.empty() && receives_.empty();
  }

 private:
  template <class Byte>
  struct Message {
    int peer = 0;
    std::span<Byte> rest;
  };

  /// Keeps each peer's messages together.
  template <class Byte>
  void add(std::vector<Message<Byte>>& messages, int peer, std::span<Byte> bytes) {
    if (peer == streams_.rank() || bytes.empty()) return;
    messages.insert(std::ranges::upper_bound(messages, peer, {}, &Message<Byte>::peer),
                    {peer, bytes});
  }

  template <class Byte>
  void move(std::vector<Message<Byte>>& messages, bool (Streams::*step)(int, std::span<Byte>&)) {
    int stalled = -1;
    for (Message<Byte>& message : messages) {
      if (message.peer == stalled) continue;
      if (!(streams_.*step)(message.peer, message.rest)) stalled = message.peer;
    }
    std::erase_if(messages, [](const Message<Byte>& message) { return message.rest.empty(); });
  }

  Streams& streams_;
  std::vector<Message<const std::byte>> sends_;
  std::vector<Message<std::byte>> receives_;
};

}  // namespace tutti::detail
