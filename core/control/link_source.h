#pragma once

#include <poll.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <tutti/error.h>
#include <tutti/options.h>

#include "core/base/link.h"

namespace tutti::detail {

/// Names one end of a link: the rank at the other end, and this rank's number for the link's use.
struct Line {
  static constexpr int kControl = 0;

  int peer = 0;
  int number = kControl;

  auto operator<=>(const Line&) const = default;
};

/// Makes and takes calls between ranks, and never blocks. One thread at a time uses it, and does
/// the waiting.
class LinkSource {
 public:
  /// An attempt to call that has failed.
  struct Setback {
    Line line;
    /// Since the first attempt began.
    Seconds waited{0};
    /// Whether something took the connection, and then said nothing.
    bool has_connected = false;
    /// Whether each of the peer's addresses refused the job's key, which TLS had not proved before.
    bool is_refused = false;
    /// Names both ranks, the addresses and the remedy.
    std::string complaint;
  };

  struct Handler {
    /// Asked about each caller that has proved the key. If true, `on_link` follows.
    std::function<bool(Line)> admits;
    std::function<void(Line, Link)> on_link;
    std::function<bool(const Setback&)> should_retry;
    /// Callers have to wait for a moment, as at the limit on open files.
    std::function<void(const Error&)> on_cannot_accept;
    /// Something has taken a call, and has yet to answer. The attempt may go on for long.
    std::function<void(Line)> on_unanswered = [](Line) {};
  };

  virtual ~LinkSource() = default;

  /// `peers_number` is the peer's own number for the line.
  virtual void call(Line line, int peers_number) = 0;
  /// Appends entries for `poll`, and returns how long it may wait at most.
  virtual Seconds watch(std::vector<pollfd>& watched) = 0;
  /// Takes those entries back after the wait. A call that throws is not tried again.
  virtual void advance(std::span<pollfd> watched, const Handler& handler) = 0;
};

}  // namespace tutti::detail
