// Send and receive.
#include <array>
#include <string_view>

#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/transport/transport.h"

namespace tutti::detail {
namespace {

/// Goes before each message, so that the receiver can check it and name the sender's call.
struct MessageHeader {
  std::uint64_t count = 0;
  std::uint64_t tag = 0;
  std::int32_t line = 0;
  DType dtype = {};
  std::uint8_t agrees_only = 0;
  std::array<char, 42> file = {};
};

/// A header with a small message behind it: one write instead of two.
struct Packet {
  MessageHeader header;
  std::array<std::byte, 4096> data;
};

MessageHeader header_of(const Call& call) {
  MessageHeader header{call.count, call.options.tag, call.options.site.line, call.dtype,
                       call.agrees_only};
  file_name(call.options.site).copy(header.file.data(), header.file.size());
  return header;
}

void check(const MessageHeader& header, const Call& receive, const RankMap& rank_map) {
  if (header.count == receive.count && header.dtype == receive.dtype &&
      header.tag == receive.options.tag && (header.agrees_only != 0) == receive.agrees_only) {
    return;
  }
  const std::string file(header.file.data(), header.file.size());
  Call send;
  send.purpose = Purpose::Send;
  send.dtype = header.dtype;
  send.count = header.count;
  send.root = rank_map.rank;
  send.agrees_only = header.agrees_only != 0;
  send.options = {.tag = header.tag, .site = {file.c_str(), header.line}};
  const std::vector<int> pair = {rank_map.members[receive.root], rank_map.members[rank_map.rank]};
  throw Error(ErrorKind::Mismatch,
              fmt::format("ranks disagree on message {} from rank {} to rank {}\n{}"
                          "A send and its receive must have the same type, count and tag.",
                          receive.sequence + 1, pair[0], pair[1],
                          list_by_rank({describe(send), describe(receive)}, pair)),
              pair);
}

}  // namespace

Task Transport::send(const Call& call) {
  Packet packet;
  packet.header = header_of(call);
  std::span<const std::byte> head(reinterpret_cast<const std::byte*>(&packet),
                                  sizeof(MessageHeader));
  std::span<const std::byte> data = call.agrees_only ? head.first(0) : call.input_bytes();
  if (call.root == rank_map_.rank) {
    messages_to_self_.emplace_back(reinterpret_cast<const char*>(head.data()), head.size())
        .append(reinterpret_cast<const char*>(data.data()), data.size());
    co_return;
  }
  if (data.size() <= packet.data.size()) {
    copy_bytes(packet.data.data(), data.data(), data.size());
    head = {head.data(), head.size() + data.size()};
    data = {};
  }
  co_await until(
      [&] { return message_lane_.send(call.root, head) && message_lane_.send(call.root, data); });
}

Task Transport::receive(const Call& call) {
  MessageHeader header;
  std::span<std::byte> head(reinterpret_cast<std::byte*>(&header), sizeof header);
  std::span<std::byte> data = call.agrees_only ? head.first(0) : call.output_bytes();
  if (call.root == rank_map_.rank) {
    co_await until([&] { return !messages_to_self_.empty(); });
    const auto* message = reinterpret_cast<const std::byte*>(messages_to_self_.front().data());
    copy_bytes(head.data(), message, head.size());
    check(header, call, rank_map_);
    copy_bytes(data.data(), message + head.size(), data.size());
    messages_to_self_.pop_front();
    co_return;
  }
  co_await until([&] { return message_lane_.receive(call.root, head); });
  check(header, call, rank_map_);
  co_await until([&] { return message_lane_.receive(call.root, data); });
}

}  // namespace tutti::detail
