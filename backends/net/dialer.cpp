#include "backends/net/dialer.h"

#include <algorithm>
#include <cerrno>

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

Dialer::Attempt::Attempt(Dialer& dialer, std::vector<Address> addresses, Key key, Claim claim)
    : dialer_(dialer), untried_(std::move(addresses)), key_(std::move(key)), claim_(claim) {}

std::optional<Dialer::Result> Dialer::Attempt::advance() {
  while (true) {
    if (!introduction_) race();
    if (!introduction_) return sockets_.empty() ? std::optional(give_up()) : std::nullopt;

    std::optional<Admission> answer = introduction_->advance(link_);
    if (introduction_->was_greeted()) limit_ = kForever;
    if (!answer && !is_due()) return std::nullopt;
    if (answer == Admission::Granted) {
      dialer_.failures_ = 0;
      dialer_.silences_ = 0;
      return Result{std::move(link_)};
    }
    result_.refused += answer == Admission::Refused;
    result_.not_tutti += answer == Admission::NotTutti;
    result_.silent += answer.value_or(Admission::NoAnswer) == Admission::NoAnswer;
    introduction_.reset();
    link_ = {};
  }
}

/// Ends with an introduction if an address has won, and with no sockets if all have lost.
void Dialer::Attempt::race() {
  while (true) {
    std::vector<pollfd> watched;
    watch(watched);
    poll(watched.data(), watched.size(), 0);
    for (std::size_t index = 0; index < sockets_.size(); ++index) {
      if (watched[index].revents == 0) continue;
      link_ = finish_connecting(std::move(sockets_[index]), untried_[index]);
      result_.closed += !link_ && errno == ECONNREFUSED;
      if (!link_) continue;
      dialer_.has_met_firewall_ |= static_cast<bool>(sockets_.front());
      untried_.erase(untried_.begin() + static_cast<std::ptrdiff_t>(index));
      sockets_.clear();
      result_.closed = 0;  // If the handshake fails, those are tried again.
      introduction_.emplace(key_, claim_);
      return begin_step(time_to_greet(dialer_.silences_));
    }
    if (std::ranges::any_of(sockets_, &Descriptor::operator bool) && !is_due()) return;
    if (sockets_.size() == untried_.size()) return sockets_.clear();

    sockets_.push_back(begin_connecting(untried_[sockets_.size()]));
    result_.closed += !sockets_.back() && errno == ECONNREFUSED;
    const Seconds head_start = dialer_.has_met_firewall_ ? kHeadStartBehindFirewall : kHeadStart;
    begin_step(sockets_.size() < untried_.size() ? head_start : time_to_connect(dialer_.failures_));
  }
}

void Dialer::Attempt::begin_step(Seconds limit) {
  step_ = Stopwatch();
  limit_ = limit;
}

void Dialer::Attempt::watch(std::vector<pollfd>& watched) const {
  if (link_) watched.push_back(link_.watch(POLLIN));
  for (const Descriptor& socket : sockets_) watched.push_back({socket.get(), POLLOUT, 0});
}

Dialer::Result Dialer::Attempt::give_up() {
  result_.silent += is_in_handshake();
  ++dialer_.failures_;
  dialer_.silences_ += result_.silent;
  return std::move(result_);
}

Dialer::Result Dialer::call(std::vector<Address> addresses, const Key& key, Claim claim,
                            Deadline& deadline) {
  Attempt attempt(*this, std::move(addresses), key, claim);
  while (true) {
    if (std::optional<Result> result = attempt.advance()) return std::move(*result);
    std::vector<pollfd> watched;
    attempt.watch(watched);
    if (!deadline.at_most(attempt.time_left()).await(watched) && deadline.has_expired())
      return attempt.give_up();
  }
}

}  // namespace tutti::detail
