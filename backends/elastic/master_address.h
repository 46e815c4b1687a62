#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "backends/net/address.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {

/// What the master's name resolves to. A host that comes back may have another address, so it is
/// looked up again and again, on a thread of its own: a name server must not hold up heartbeats.
class MasterAddress {
 public:
  /// Waits for the first look-up.
  explicit MasterAddress(std::string name);
  MasterAddress(const MasterAddress&) = delete;
  MasterAddress& operator=(const MasterAddress&) = delete;
  ~MasterAddress();

  /// The latest answer that was not empty. It starts the next look-up if one is due.
  std::vector<std::string> hosts();

 private:
  void look_up();

  const std::string name_;
  std::thread thread_;
  std::mutex mutex_;
  std::vector<std::string> hosts_;
  Clock::time_point due_;
};

}  // namespace tutti::detail
