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
    /// How many of the addresses gave each other answer. The rest took no connection.
    std::size_t refused = 0;
    std::size_t not_tutti = 0;
    std::size_t silent = 0;
  };

  /// Tries each address once, preferring the earlier ones, and moves the one that worked to the
  /// front. A call that follows a failed one waits longer.
  Result call(std::vector<Address>& addresses, const Key& key, Claim claim, Deadline& deadline);

 private:
  struct Winner {
    Link link;
    std::size_t index;
  };

  /// The first connection that is made. Each address has a head start before the next one joins
  /// the race, as in RFC 8305.
  std::optional<Winner> race(const std::vector<Address>& addresses, Deadline& deadline);

  /// Since the last call that worked.
  int failures_ = 0;
  std::size_t silences_ = 0;
  /// A firewall that hides one host's first address usually hides the others' too.
  bool has_met_firewall_ = false;
};

}  // namespace tutti::detail
