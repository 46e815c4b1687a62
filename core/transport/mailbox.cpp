#include "core/transport/mailbox.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/base/memory_limit.h"
#include "core/base/ranks.h"

namespace tutti::detail {
namespace {

/// Data up to this size is copied behind its header: one write instead of two.
constexpr std::size_t kLargestPacked = 4096;
/// Finding the limit on memory costs more than keeping a smaller message does.
constexpr double kLargestUnchecked = 16 << 20;

bool is_for(const Call& receive, int peer) {
  return receive.root == peer || receive.root == kAnyRank;
}

}  // namespace

Task Mailbox::send(const Call& call) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only what is written is sent.
  struct {
    Header header;
    std::array<std::byte, kLargestPacked> data;
  } packet;
  packet.header = {call.count, call.options.tag, call.options.site.line, call.dtype,
                   call.agrees_only};
  file_name(call.options.site).copy(packet.header.file.data(), packet.header.file.size());
  std::span<const std::byte> head(reinterpret_cast<const std::byte*>(&packet), sizeof(Header));
  std::span<const std::byte> data = call.agrees_only ? head.first(0) : call.input_bytes();
  if (call.root == rank_map_.rank) {
    copy_bytes(deliver(call.root, packet.header).data(), data.data(), data.size());
    ++inboxes_[call.root].read;
    co_return;
  }
  if (data.size() <= packet.data.size()) {
    copy_bytes(packet.data.data(), data.data(), data.size());
    head = {head.data(), head.size() + data.size()};
    data = {};
  }
  co_await until([&] { return lane_.send(call.root, head) && lane_.send(call.root, data); });
}

Task Mailbox::receive(const Call& call) {
  Receive receive{call};
  const auto kept =
      std::ranges::find_if(kept_, [&](const Message& message) { return takes(call, message); });
  if (kept == kept_.end()) {
    posted_.push_back(&receive);
  } else {
    match(receive, std::move(*kept));
    kept_.erase(kept);
  }
  co_await until([&] { return advance(receive); });

  const Message& message = *receive.match;
  if (message.data) {
    copy_bytes(call.output_bytes().data(), message.data.get(), message.header.data_bytes());
  }
  if (call.sender != nullptr) *call.sender = message.peer;
}

std::uint64_t Mailbox::arrived(int peer) const {
  const auto inbox = inboxes_.find(peer);
  return inbox == inboxes_.end() ? 0 : inbox->second.read - inbox->second.offers;
}

bool Mailbox::takes(const Call& receive, const Message& message) {
  return is_for(receive, message.peer) &&
         (!receive.options.select_by_tag || receive.options.tag == message.header.tag);
}

/// True once the receive's message is whole.
bool Mailbox::advance(const Receive& receive) {
  if (receive.match || receive.call.root != kAnyRank) {
    read_from(receive.match ? receive.match->peer : receive.call.root);
  } else {
    // Whoever was served last is asked last, so that a busy peer does not starve the others.
    const int size = rank_map_.size();
    for (int step = 0; step < size && !receive.match; ++step) {
      last_asked_ = (last_asked_ + 1) % size;
      read_from(last_asked_);
    }
  }
  return receive.match && inboxes_[receive.match->peer].read > receive.match->place;
}

void Mailbox::read_from(int peer) {
  if (peer == rank_map_.rank) return;
  const auto is_for_peer = [&](const Receive* posted) { return is_for(posted->call, peer); };
  for (Inbox& inbox = inboxes_[peer]; !inbox.is_closed; ++inbox.read) {
    if (!inbox.data_rest) {
      if (std::ranges::none_of(posted_, is_for_peer)) return;
      if (inbox.header_rest.empty()) {
        inbox.header_rest = std::as_writable_bytes(std::span(&inbox.header, 1));
      }
      if (!lane_.receive(peer, inbox.header_rest)) return;
      inbox.data_rest = deliver(peer, inbox.header);
    }
    if (!lane_.receive(peer, *inbox.data_rest)) return;
    inbox.data_rest.reset();
    if (inbox.header.agrees_only != 0) ++inbox.offers;
  }
}

std::span<std::byte> Mailbox::deliver(int peer, const Header& header) {
  const Inbox& inbox = inboxes_[peer];
  Message message{header, peer, inbox.read - inbox.offers, inbox.read};
  const auto taker = std::ranges::find_if(
      posted_, [&](const Receive* posted) { return takes(posted->call, message); });
  if (taker != posted_.end()) {
    Receive& receive = **taker;
    posted_.erase(taker);
    match(receive, std::move(message));
    return receive.call.output_bytes().first(header.data_bytes());
  }
  if (const double bytes = static_cast<double>(header.count) * size_of(header.dtype);
      bytes > kLargestUnchecked && header.agrees_only == 0) {
    require_memory(bytes, fmt::format("a message from rank {}", rank_map_.members[peer]),
                   "Receive messages in the order in which they were sent.");
  }
  message.data = std::make_unique_for_overwrite<std::byte[]>(header.data_bytes());
  return {kept_.emplace_back(std::move(message)).data.get(), header.data_bytes()};
}

void Mailbox::match(Receive& receive, Message message) const {
  const Header& header = message.header;
  const Call& call = receive.call;
  if (header.count == call.count && header.dtype == call.dtype && header.tag == call.options.tag &&
      (header.agrees_only != 0) == call.agrees_only) {
    receive.match = std::move(message);
    return;
  }
  const std::string file(header.file.data(), header.file.size());
  Call send;
  send.purpose = Purpose::Send;
  send.dtype = header.dtype;
  send.count = header.count;
  send.root = rank_map_.rank;
  send.agrees_only = header.agrees_only != 0;
  send.options = {.tag = header.tag, .site = {file.c_str(), header.line}};
  const std::vector<int> pair = {rank_map_.members[message.peer],
                                 rank_map_.members[rank_map_.rank]};
  throw Error(ErrorKind::Mismatch,
              fmt::format("ranks disagree on message {} from rank {} to rank {}\n{}"
                          "A send and its receive must have the same type, count and tag.",
                          message.number + 1, pair[0], pair[1],
                          list_by_rank({describe(send), describe(call)}, pair)),
              pair);
}

}  // namespace tutti::detail
