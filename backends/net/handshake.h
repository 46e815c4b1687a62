// How two ranks prove to each other that they know the job's key, without sending it:
//
//   caller -> listener   magic, claim, nonce
//   listener -> caller   magic, nonce
//   caller -> listener   MAC(key, "caller", all of the above)
//   listener -> caller   MAC(key, "listener", all of the above), or zeros to refuse
//
// All have fixed sizes, and TLS's hello has a limit, so strangers cost little memory. The caller
// speaks first: at a full listen queue it may believe in a connection that the listener has
// dropped, and only sending makes TCP try again.
//
// A caller that encrypts opens with TLS's handshake, and sends all of this under TLS. The listener
// follows the caller either way, but admits only one that chose as it did. Another one, once it has
// proved the key, gets MAC(key, "disagreement", ...), and both throw. So neither side can be talked
// down to plaintext, and a stranger cannot end a job by disagreeing.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/net/crypto.h"
#include "backends/net/socket.h"

namespace tutti::detail {

/// Who a caller says it is.
struct Claim {
  int rank = 0;
  /// The job's size at the rendezvous; later, the listener's number for this link.
  int detail = 0;
};

enum class Admission { Granted, Refused, NotTutti, NoAnswer };

/// The caller's side. It never blocks.
class Introduction {
 public:
  Introduction(Key key, Claim claim) : key_(std::move(key)), claim_(claim) {}

  /// Call it again once the link has something to read, until it gives an answer. Throws if the
  /// listener disagrees on encryption, or if TLS finds bytes altered.
  std::optional<Admission> advance(Link& link);
  /// Until the listener has spoken, it is safe to hang up and call again. Later, that would look
  /// like this rank's death.
  bool was_greeted() const;

 private:
  Key key_;
  Claim claim_;
  std::string transcript_;
};

/// The same for a caller that can wait.
Admission introduce(Link& link, const Key& key, Claim claim, Deadline& deadline);

/// The listener's side. Handshakes run side by side, so a silent stranger holds nobody up.
class Acceptor {
 public:
  struct Accepted {
    Link link;
    Claim claim;
  };

  Acceptor(Descriptor listener, Key key) : listener_(std::move(listener)), key_(std::move(key)) {}

  /// The next caller that proves the key, or nothing once the time is up. Throws if one
  /// disagrees on encryption.
  std::optional<Accepted> accept(Deadline& deadline);
  /// How many callers have had another key.
  int refusals() const { return refusals_; }

  /// For a caller that does the waiting. `watch` appends entries for `poll`. `serve` takes those
  /// entries, and is to be called until it returns nothing. A claim that `admits` rejects is
  /// refused.
  using Admits = std::function<bool(Claim)>;
  void watch(std::vector<pollfd>& watched);
  std::optional<Accepted> serve(std::span<pollfd> watched, const Admits& admits = {});

 private:
  struct Caller {
    Link link;
    std::string transcript;
  };

  void take_call();
  std::optional<Accepted> hear(Caller& caller, const Admits& admits);
  /// Whether the transcript has grown to `size`. Drops a caller whose connection has ended.
  bool receive_until(Caller& caller, std::size_t size);
  std::optional<Accepted> judge(Caller& caller, const Admits& admits);

  Descriptor listener_;
  Key key_;
  std::deque<Caller> callers_;
  int refusals_ = 0;
};

}  // namespace tutti::detail
