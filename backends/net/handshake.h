// How two ranks prove to each other that they know the job's key, without sending it:
//
//   caller -> listener   claim, nonce
//   listener -> caller   magic, nonce
//   caller -> listener   MAC(key, "caller", all of the above)
//   listener -> caller   MAC(key, "listener", all of the above), or zeros to refuse
//
// All have fixed sizes, so a stranger cannot make a rank allocate. The caller speaks first: at a
// full listen queue it may believe in a connection that the listener has dropped, and only sending
// makes TCP try again.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "backends/net/crypto.h"
#include "backends/net/socket.h"

namespace tutti::detail {

/// Who a caller says it is.
struct Claim {
  int rank = 0;
  /// The job's size at the rendezvous; later, which of a pair's connections this is.
  int detail = 0;
};

enum class Admission { Granted, Refused, NotTutti, NoAnswer };

/// The caller's side. Until the listener has spoken, it is safe to hang up and call again; later,
/// that would look like this rank's death. So only the first wait has a shorter limit.
Admission introduce(const Link& link, const std::string& key, Claim claim, Deadline& deadline,
                    Seconds time_to_greet = kForever);

/// The listener's side. Handshakes run side by side, so a silent stranger holds nobody up.
class Acceptor {
 public:
  struct Accepted {
    Link link;
    Claim claim;
  };

  Acceptor(Descriptor listener, std::string key)
      : listener_(std::move(listener)), key_(std::move(key)) {}

  /// The next caller that proves the key, or nothing once the time is up.
  std::optional<Accepted> accept(Deadline& deadline);
  /// How many callers have had another key.
  int refusals() const { return refusals_; }

 private:
  struct Caller {
    Link link;
    std::string transcript;
  };

  void greet();
  std::optional<Accepted> hear(Caller& caller);

  Descriptor listener_;
  std::string key_;
  std::deque<Caller> callers_;
  int refusals_ = 0;
};

}  // namespace tutti::detail
