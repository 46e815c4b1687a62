// Making what one rank has, a failure or some strings, known to all.
#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <tutti/comm.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Options for a call that is part of `purpose`. Its tag tells it from the program's own calls.
TUTTI_INTERNAL CallOptions call_for(std::string_view purpose, CallSite site);
/// For a call that waits on work of unknown length. A rank that dies or freezes still ends it.
CallOptions without_timeout(CallOptions options);

/// Holds back a rank's first exception, so that it can keep up with the others' collective calls.
class TUTTI_INTERNAL DeferredFailure {
 public:
  /// Runs `function`, unless an earlier one threw.
  void attempt(const std::function<void()>& function);
  /// Collective. If any rank has failed, it throws its own exception, and the others an `Error`
  /// with the text of the lowest such rank.
  void share(const Communicator& world, const CallOptions& options) const;

 private:
  std::exception_ptr exception_;
};

/// Collective. Rank 0's `strings`.
TUTTI_INTERNAL std::vector<std::string> broadcast_strings(const Communicator& world,
                                                          const std::vector<std::string>& strings,
                                                          const CallOptions& options);

}  // namespace tutti::detail
