#include "core/base/fail.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <new>
#include <system_error>

namespace tutti {
namespace {

constexpr std::string_view kPrefix = "tutti: ";

}  // namespace

Error::Error(ErrorKind kind, const std::string& message, std::vector<int> ranks)
    : std::runtime_error(message.starts_with(kPrefix) ? message : std::string(kPrefix) + message),
      kind_(kind),
      ranks_(std::move(ranks)) {
  std::sort(ranks_.begin(), ranks_.end());
  ranks_.erase(std::unique(ranks_.begin(), ranks_.end()), ranks_.end());
}

namespace detail {
namespace {

std::atomic<std::uint64_t> errors_thrown = 0;
/// The number of the newest error, until that is destroyed, which may be on any thread.
std::atomic<std::uint64_t> live_error = 0;

/// It has no destructor, since errors are also thrown while the process exits.
thread_local struct {
  std::uint64_t number;
  std::array<char, 512> cause;
} last_error;

class TrackedError : public Error {
 public:
  TrackedError(ErrorKind kind, const std::string& message) : Error(kind, message) {
    last_error = {number_, {}};
    message.copy(last_error.cause.data(), last_error.cause.size() - 1);
    live_error = number_;
  }
  ~TrackedError() override { live_error.compare_exchange_strong(number_, 0); }

 private:
  std::uint64_t number_ = ++errors_thrown;
};

}  // namespace

void throw_error(ErrorKind kind, const std::string& message) { throw TrackedError(kind, message); }

std::string_view unwinding_cause() {
  return last_error.number == live_error ? last_error.cause.data() : "";
}

void fail_errno(std::string_view action, ErrorKind kind) {
  const int code = errno;
  fail(kind, "cannot {}: {}{}", action, std::generic_category().message(code),
       code == EMFILE ? ". Raise the limit with `ulimit -n`." : "");
}

std::string cause_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return "out of memory";
  const std::string_view text = error.what();
  return std::string(text.starts_with(kPrefix) ? text.substr(kPrefix.size()) : text);
}

std::string current_cause() {
  try {
    throw;
  } catch (const std::exception& error) {
    return cause_of(error);
  } catch (...) {
    return "an exception of an unknown type";
  }
}

}  // namespace detail
}  // namespace tutti
