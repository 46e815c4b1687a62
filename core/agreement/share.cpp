#include "core/agreement/share.h"

#include "core/base/fail.h"
#include "core/base/hash.h"
#include "core/base/stopwatch.h"
#include "core/base/wire.h"
#include "core/comm/group.h"

namespace tutti::detail {
namespace {

/// In a `catch` block.
std::string encode_current_exception() {
  try {
    throw;
  } catch (const Error& error) {
    return pack(error.kind(), cause_of(error));
  } catch (...) {
    return pack(ErrorKind::Aborted, current_cause());
  }
}

/// It makes its call from the handler, so the others hear the cause even if theirs is another call.
[[noreturn]] void announce_and_rethrow(const std::exception_ptr& exception,
                                       const Communicator& world, const CallOptions& options) {
  try {
    std::rethrow_exception(exception);
  } catch (...) {
    try {
      world.all_gather_strings(encode_current_exception(), options);
    } catch (const Error&) {
      std::rethrow_exception(exception);  // The earlier failure is the cause.
    }
    throw;
  }
}

}  // namespace

CallOptions call_for(std::string_view purpose, CallSite site) {
  return {.tag = hash_of(purpose) >> 32, .site = site};
}

CallOptions without_timeout(CallOptions options) {
  options.timeout = kForever;
  return options;
}

void DeferredFailure::attempt(const std::function<void()>& function) {
  if (exception_) return;
  try {
    function();
  } catch (...) {
    exception_ = std::current_exception();
  }
}

void DeferredFailure::share(const Communicator& world, const CallOptions& options) const {
  if (exception_) announce_and_rethrow(exception_, world, options);
  const std::vector<std::string> reports = world.all_gather_strings("", options);
  for (int rank = 0; rank < world.size(); ++rank) {
    if (reports[rank].empty()) continue;
    ErrorKind kind{};
    std::string cause;
    WireReader(reports[rank]).unpack(kind, cause);
    const int culprit = Access::group(world)->rank_map().members[rank];
    throw Error(kind, fmt::format("on rank {}: {}", culprit, cause), {culprit});
  }
}

std::vector<std::string> broadcast_strings(const Communicator& world,
                                           const std::vector<std::string>& strings,
                                           const CallOptions& options) {
  const std::string mine = world.is_main() ? pack(strings) : "";
  return unpack<std::vector<std::string>>(world.all_gather_strings(mine, options).front());
}

}  // namespace tutti::detail
