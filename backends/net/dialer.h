// Calling a listener that has several addresses, of which some may lead nowhere.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "backends/net/handshake.h"

namespace tutti::detail {

class Dialer {
 public:
  struct Result {
    /// Empty unless the caller was admitted.
    Link link;
    /// How many of the addresses gave each other answer. The rest gave none.
    std::size_t refused = 0;
    std::size_t not_tutti = 0;
    std::size_t silent = 0;
    /// Their hosts have said that nobody listens there.
    std::size_t closed = 0;
  };

  /// Tries each address once, preferring the earlier ones. An attempt that follows a failed one
  /// waits longer. It never blocks.
  ///
  /// Each address has a head start before the next one joins the race, as in RFC 8305. The first
  /// to connect gets the handshake, and if that fails the others race again.
  class Attempt {
   public:
    /// `dialer` must outlive it.
    Attempt(Dialer& dialer, std::vector<Address> addresses, Key key, Claim claim);

    /// Call it at first, and again after an event or once it `is_due`, until it gives a result.
    std::optional<Result> advance();
    /// Appends entries for `poll`.
    void watch(std::vector<pollfd>& watched) const;
    Seconds time_left() { return limit_ - step_.elapsed(); }
    bool is_due() { return time_left() <= Seconds(0); }
    bool is_in_handshake() const { return introduction_.has_value(); }
    Result give_up();

   private:
    void race();
    void begin_step(Seconds limit);

    Dialer& dialer_;
    std::vector<Address> untried_;
    Key key_;
    Claim claim_;
    /// For the first of the untried addresses. Those that have failed are empty.
    std::vector<Descriptor> sockets_;
    /// Set while the winner of a race is in its handshake.
    std::optional<Introduction> introduction_;
    Link link_;
    Result result_;
    Stopwatch step_;
    Seconds limit_{0};
  };

  /// One attempt, for a caller that can wait.
  Result call(std::vector<Address> addresses, const Key& key, Claim claim, Deadline& deadline);

 private:
  /// Since the last call that worked.
  int failures_ = 0;
  std::size_t silences_ = 0;
  /// A firewall that hides one host's first address usually hides the others' too.
  bool has_met_firewall_ = false;
};

}  // namespace tutti::detail
