#include "core/base/fail.h"

#include <algorithm>
#include <cerrno>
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

void fail_errno(std::string_view action, ErrorKind kind) {
  const int code = errno;
  fail(kind, "cannot {}: {}{}", action, std::generic_category().message(code),
       code == EMFILE ? ". Raise the limit with `ulimit -n`." : "");
}

std::string cause_of(const std::exception& error) {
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
