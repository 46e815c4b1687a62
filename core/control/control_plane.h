#pragma once

#include <string_view>

#include "core/control/control_channel.h"
#include "core/control/data_links.h"
#include "core/control/job_failure.h"
#include "core/control/linger.h"
#include "core/control/membership.h"
#include "core/control/notes.h"
#include "core/control/set_up_exchange.h"
#include "core/control/stall_probe.h"

namespace tutti::detail {

/// Joins the control channel to the protocols that run over it.
///
/// Any thread may use any part. Each has a lock of its own, and calls only the parts that are
/// declared before it, so locks are always taken in one order.
class ControlPlane {
 public:
  /// `departure` is as in `Membership`.
  ControlPlane(Wiring wiring, Seconds heartbeat_timeout, ErrorKind departure = ErrorKind::RankLost);
  /// Says goodbye, and lingers.
  ~ControlPlane();

  JobFailure& failure() { return failure_; }
  Membership& membership() { return membership_; }
  SetUpExchange& set_up() { return set_up_; }
  StallProbe& stall_probe() { return stall_probe_; }
  Notes& notes() { return notes_; }
  DataLinks& data_links() { return data_links_; }
  Linger& linger() { return linger_; }
  Seconds time_awake() { return channel_.time_awake(); }
  bool has_met_silence() const { return channel_.has_met_silence(); }

  /// Hands a message to the part that it is for. Throws if it is malformed.
  void dispatch(int peer, std::string_view message);

  /// It runs at exit, so that `std::exit` does not look like death.
  static void leave_all_jobs();

 private:
  const ProcessMark process_;
  /// Counts the messages that have arrived, and the failure.
  EventCount events_;
  ControlChannel channel_;
  JobFailure failure_{channel_, events_};
  Membership membership_;
  SetUpExchange set_up_{channel_, events_, failure_, membership_};
  StallProbe stall_probe_{channel_, events_, failure_, membership_};
  Notes notes_{channel_};
  DataLinks data_links_{channel_, failure_, membership_};
  Linger linger_{channel_, failure_, membership_};
};

}  // namespace tutti::detail
