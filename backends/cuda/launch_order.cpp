#include "backends/cuda/launch_order.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/nccl_channel.h"
#include "backends/cuda/nccl_launcher.h"
#include "core/device/cuda/per_device.h"

namespace tutti::detail {
namespace {

/// Even ranks lead odd ones, so that a ring of messages does not become one long chain of waits.
bool leads(int rank, int peer) { return std::pair(rank % 2, rank) < std::pair(peer % 2, peer); }

bool is_agreed(const std::weak_ptr<Ticket>& placed) {
  const std::shared_ptr<Ticket> ticket = placed.lock();
  return !ticket || ticket->is_agreed;
}

template <class Item>
Item pop_first(std::deque<Item>& items) {
  Item item = std::move(items.front());
  items.pop_front();
  return item;
}

}  // namespace

std::shared_ptr<LaunchOrder> LaunchOrder::of(ControlPlane& control) {
  static std::mutex mutex;
  static auto& orders = *new std::map<const ControlPlane*, std::weak_ptr<LaunchOrder>>;
  const std::lock_guard lock(mutex);
  std::erase_if(orders, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<LaunchOrder> order = orders[&control].lock();
  if (!order) orders[&control] = order = std::make_shared<LaunchOrder>(control);
  return order;
}

LaunchOrder::LaunchOrder(ControlPlane& control) : notes_(control.notes()) {
  notes_.listen([this](WireReader& reader) { on_note(reader); });
}

LaunchOrder::~LaunchOrder() { notes_.listen({}); }

void LaunchOrder::add_collective(const std::shared_ptr<Ticket>& ticket) {
  const std::lock_guard lock(mutex_);
  collectives_.push_back(ticket);
  advance();
}

void LaunchOrder::add_message(const std::shared_ptr<Ticket>& ticket) {
  const RankMap& group = ticket->channel->group();
  const int peer = group.members[ticket->call.root];
  const bool sends = ticket->call.purpose == Purpose::Send;
  const Key key{peer, group.id, sends ? 1 : 0};
  const std::lock_guard lock(mutex_);
  messages_[key] = {ticket};
  if (sends) return;
  if (!leads(group.members[group.rank], peer)) return tell(key, Note::Ready);
  to_ask_.push_back(key);
  advance();
}

void LaunchOrder::on_note(WireReader& reader) {
  Key key;
  std::uint64_t sequence = 0;
  Note note{};
  reader.unpack(std::get<0>(key), std::get<1>(key), std::get<2>(key), sequence, note);
  const std::lock_guard lock(mutex_);
  const auto found = messages_.find(key);
  if (found == messages_.end() || found->second.ticket->call.sequence != sequence) return;
  if (note == Note::Go || note == Note::Stage) {
    decide(key, note);
  } else if (!std::exchange(found->second.has_had_turn, true)) {
    (note == Note::Ask ? to_answer_ : to_ask_).push_back(key);
  }
  advance();
}

void LaunchOrder::advance() {
  if (reserved_for_) return;
  while (!to_answer_.empty()) {
    const Key key = pop_first(to_answer_);
    const Note verdict = may_place(key) ? Note::Go : Note::Stage;
    tell(key, verdict);
    decide(key, verdict);
  }
  while (!collectives_.empty()) {
    const std::shared_ptr<Ticket> ticket = pop_first(collectives_);
    while (!placed_.empty() && is_agreed(placed_.front())) placed_.pop_front();
    placed_.emplace_back(ticket);
    place(ticket);
  }
  while (!to_ask_.empty()) {
    const Key key = pop_first(to_ask_);
    if (may_place(key)) {
      reserved_for_ = key;
      return tell(key, Note::Ask);
    }
    tell(key, Note::Stage);
    decide(key, Note::Stage);
  }
}

bool LaunchOrder::may_place(const Key& key) {
  NcclChannel& channel = *messages_.at(key).ticket->channel;
  return (channel.group().size() == 2 || channel.has_started()) &&
         std::ranges::all_of(placed_, is_agreed);
}

void LaunchOrder::place(const std::shared_ptr<Ticket>& ticket) {
  auto& launcher = gpu::per_device<NcclLauncher>(ticket->call.input.device());
  ticket->channel->add(ticket);
  launcher.push(ticket);
  ticket->route = Ticket::Route::Nccl;
}

void LaunchOrder::decide(const Key& key, Note verdict) {
  const std::shared_ptr<Ticket> ticket = std::move(messages_.extract(key).mapped().ticket);
  if (reserved_for_ == key) reserved_for_.reset();
  if (verdict == Note::Go) return place(ticket);
  ticket->route = Ticket::Route::Staged;
}

/// A note holds the message's key as the peer has it.
void LaunchOrder::tell(const Key& key, Note note) {
  const Ticket& ticket = *messages_.at(key).ticket;
  const RankMap& group = ticket.channel->group();
  notes_.send(key, pack(group.members[group.rank], group.id, 1 - std::get<2>(key),
                        ticket.call.sequence, note));
}

}  // namespace tutti::detail
