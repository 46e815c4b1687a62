#include "core/control/overlay.h"

#include <algorithm>
#include <utility>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

/// Usually a rank leaves because the job is over, and then there is nothing to mend.
constexpr Seconds kTimeBeforeMending(0.1);
/// How long a call goes unanswered before the next rank is called too.
constexpr Seconds kTimeToPickUp(0.25);

[[noreturn]] void garbled_frame() {
  fail(ErrorKind::BadData,
       "a control message is garbled. Run the same version of Tutti on all ranks.");
}

}  // namespace

Overlay::Overlay(Ring ring, std::vector<Link> links, Seconds patience)
    : ring_(std::move(ring)), patience_(patience), heard_(ring_.size()), is_gone_(ring_.size()) {
  for (int peer = 0; peer < ring_.size(); ++peer) {
    if (links[peer]) neighbours_.push_back({peer, ControlLink(std::move(links[peer]))});
  }
  alarm_.reserve(ControlLink::kReserveBytes);
}

void Overlay::add(int peer, Link link) {
  Neighbour added{peer, ControlLink(std::move(link)), false, false};
  if (!alarm_.empty()) added.link.post(alarm_);
  if (has_left_) added.link.post(pack(Kind::Leaving, false));
  added.link.post(pack(Kind::Heard, heard_));
  neighbours_.push_back(std::move(added));
  sought_.erase(peer);
}

bool Overlay::is_alive(const Neighbour& neighbour) const {
  return !neighbour.is_lost && !is_gone_[neighbour.rank];
}

bool Overlay::is_cut_off() const {
  return std::ranges::none_of(neighbours_, [&](auto& one) { return is_alive(one); });
}

// Sending.

void Overlay::announce(std::string_view message) { announce_to(kEverybody, message); }

void Overlay::announce_to(int peer, std::string_view message) {
  const int origin = ring_.rank();
  spread(origin, pack(Kind::Announcement, origin, heard_[origin], peer).append(message), nullptr);
}

void Overlay::spread(int origin, std::string_view frame, const Neighbour* sender) {
  const std::uint64_t number = heard_[origin]++;
  if (!ring_.is_complete()) history_.push_back({now_, origin, number, std::string(frame)});
  if (sender != nullptr && (ring_.is_complete() || has_handed_over_)) return;
  for (Neighbour& neighbour : neighbours_) {
    if (neighbour.is_subscribed && !neighbour.is_lost && &neighbour != sender &&
        neighbour.rank != origin) {
      neighbour.link.post(frame);
    }
  }
}

void Overlay::route(int peer, std::string_view message) {
  forward(peer, pack(Kind::Routed, ring_.rank(), peer).append(message));
}

/// Each hop gets nearer, so there is no loop.
void Overlay::forward(int target, std::string_view frame) {
  if (is_gone_[target]) return;
  Neighbour* nearest = nullptr;
  int least = ring_.is_complete() ? 1 : ring_.distance(ring_.rank(), target);
  for (Neighbour& neighbour : neighbours_) {
    const int distance = ring_.distance(neighbour.rank, target);
    if (distance >= least || !is_alive(neighbour)) continue;
    nearest = &neighbour;
    least = distance;
  }
  if (nearest != nullptr) nearest->link.post(frame);
}

void Overlay::raise_alarm(std::string_view message) {
  alarm_.assign(1, static_cast<char>(Kind::Alarm)).append(message);
  for (Neighbour& neighbour : neighbours_) {
    if (neighbour.is_lost) continue;
    fits_reserve(message) ? neighbour.link.post_from_reserve(alarm_) : neighbour.link.post(alarm_);
  }
}

// Receiving.

int Overlay::next_rank(WireReader& reader) const {
  const int rank = reader.next<int>();
  if (rank < 0 || rank >= ring_.size()) garbled_frame();
  return rank;
}

std::optional<Overlay::Message> Overlay::receive(Neighbour& sender, std::string_view frame) {
  if (frame.empty()) return std::nullopt;  // A heartbeat.
  sender.has_spoken = true;
  WireReader reader(frame);
  switch (reader.next<Kind>()) {
    case Kind::Announcement: {
      const int origin = next_rank(reader);
      const auto number = reader.next<std::uint64_t>();
      const int target = reader.next<int>();
      if (number < heard_[origin]) return std::nullopt;
      if (number > heard_[origin]) garbled_frame();
      spread(origin, frame, &sender);
      if (target != kEverybody && target != ring_.rank()) return std::nullopt;
      return Message{origin, reader.rest()};
    }
    case Kind::Routed: {
      const int origin = next_rank(reader);
      const int target = next_rank(reader);
      if (target == ring_.rank()) return Message{origin, reader.rest()};
      forward(target, frame);
      return std::nullopt;
    }
    case Kind::Alarm:
      return Message{sender.rank, reader.rest()};
    case Kind::Heard:
      replay(sender, reader.next<std::vector<std::uint64_t>>());
      return std::nullopt;
    case Kind::Leaving:
      on_leaving(sender, reader.next<bool>());
      return std::nullopt;
    case Kind::TakenOver:
      has_handed_over_ = has_left_;
      return std::nullopt;
  }
  garbled_frame();
}

void Overlay::replay(Neighbour& neighbour, const std::vector<std::uint64_t>& heard) {
  if (heard.size() != heard_.size()) garbled_frame();
  for (const Announcement& old : history_) {
    if (old.number >= heard[old.origin]) neighbour.link.post(old.frame);
  }
  neighbour.is_subscribed = true;
  if (has_left_) neighbour.link.post(pack(Kind::Leaving, true));
}

// Leaving.

void Overlay::leave() {
  has_left_ = true;
  has_handed_over_ = ring_.is_complete();
  if (has_handed_over_) return;
  for (Neighbour& neighbour : neighbours_) {
    if (!neighbour.is_lost) neighbour.link.post(pack(Kind::Leaving, neighbour.is_subscribed));
  }
}

bool Overlay::awaits_heir() const {
  if (has_handed_over_) return false;
  return !is_cut_off() ||
         std::ranges::any_of(sought_, [](auto& entry) { return entry.second.is_silent; });
}

void Overlay::on_leaving(Neighbour& sender, bool has_told_all) {
  note_goodbye(sender.rank);
  if (!has_told_all || has_left_) return;
  sender.link.post(pack(Kind::TakenOver));
  sender.is_subscribed = false;
}

void Overlay::note_goodbye(int peer) {
  is_gone_[peer] = true;
  has_anyone_left_ = true;
  sought_.erase(peer);
}

// Mending.

std::optional<int> Overlay::tick(Seconds passed) {
  now_ += passed;
  // By then the ring has been mended, or the job has failed.
  while (!history_.empty() && now_ - history_.front().heard_at > 2 * patience_)
    history_.pop_front();
  for (const auto& [peer, sought] : sought_) {
    if (now_ - sought.since <= patience_) continue;
    const int lost = peer;
    note_goodbye(lost);
    return lost;
  }
  return std::nullopt;
}

std::optional<int> Overlay::next_to_call() {
  const std::optional<Seconds> gap = std::exchange(gap_, std::nullopt);
  if (ring_.is_complete() || has_handed_over_) return std::nullopt;
  if (has_left_ && !is_cut_off()) return std::nullopt;  // A neighbour will take over, or leave too.

  bool may_anyone_stay = false;
  for (int places = 1; places < ring_.size(); ++places) {
    const int peer = ring_.before(places);
    if (is_gone_[peer]) continue;
    const auto link = std::ranges::find(neighbours_, peer, &Neighbour::rank);
    if (link != neighbours_.end() && !link->is_lost) return std::nullopt;
    if (link != neighbours_.end()) continue;

    gap_ = gap.value_or(now_);
    if (!is_cut_off() && now_ - *gap_ < kTimeBeforeMending) return std::nullopt;
    const auto [entry, is_new] = sought_.try_emplace(peer, Sought{now_});
    if (is_new) return peer;
    if (entry->second.is_absent) continue;
    if (now_ - entry->second.since < kTimeToPickUp) return std::nullopt;
    may_anyone_stay = true;
  }
  has_handed_over_ = has_left_ && !may_anyone_stay;
  return std::nullopt;
}

bool Overlay::note_setback(int peer, bool has_connected) {
  const auto entry = sought_.find(peer);
  if (entry == sought_.end()) return false;
  entry->second.is_absent = !has_connected;
  entry->second.is_silent = has_connected;
  return !has_handed_over_;
}

void Overlay::note_unanswered(int peer) {
  if (const auto entry = sought_.find(peer); entry != sought_.end()) entry->second.is_silent = true;
}

}  // namespace tutti::detail
