#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "core/base/wire.h"
#include "core/control/control_channel.h"

namespace tutti::detail {

/// A few bytes from one rank to another, which are handled even while that rank's program is busy.
///
/// The latest note on each subject arrives at least once. Notes are routed, and a rank that leaves
/// may take one with it. So the first goodbye makes all latest notes flood, and all later ones.
///
/// Any thread may call it.
class Notes {
 public:
  /// A rank of the job, and two numbers that the listener chooses.
  using Subject = std::tuple<int, std::uint64_t, int>;
  /// Runs on the channel's thread, and so must not block. It may send.
  using Listener = std::function<void(WireReader& note)>;

  explicit Notes(ControlChannel& channel) : channel_(channel) {}

  /// Replaces the listener. Once this returns, the former one no longer runs.
  void listen(Listener listener);
  void send(const Subject& subject, const std::string& note);

  void on_note(WireReader& note);
  void on_goodbye();

 private:
  ControlChannel& channel_;

  std::mutex listener_mutex_;
  Listener listener_;

  std::mutex mutex_;
  bool floods_ = false;
  std::map<Subject, std::string> latest_;
};

}  // namespace tutti::detail
