#include "backends/bootstrap/settings.h"

#include "core/base/arithmetic.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/log.h"

namespace tutti::detail {
namespace {

constexpr std::int64_t kLargestChunk = std::int64_t{1} << 30;
/// Whoever records a handshake can try tokens against it at leisure. In hexadecimal, 128 bits.
constexpr std::size_t kShortestTokenToEncrypt = 32;

std::string text_or(const std::string& option, const char* variable, const char* fallback) {
  return option.empty() ? env_text(variable).value_or(fallback) : option;
}

bool flag_or(std::optional<bool> option, const char* variable, bool fallback = false) {
  return option ? *option : env_integer(variable, 0, 1).value_or(fallback) == 1;
}

int min_ranks_or(std::optional<int> option) {
  if (!option) return static_cast<int>(env_integer("TUTTI_MIN_RANKS", 0, 1 << 20).value_or(0));
  if (*option < 0) refuse("the option min_ranks is {}. It must not be negative.", *option);
  return *option;
}

Seconds seconds_or(std::optional<Seconds> option, const char* name, const char* variable,
                   double fallback) {
  if (!option) return Seconds(env_seconds(variable).value_or(fallback));
  if (!(option->count() > 0)) refuse("the option {} must be above 0 seconds.", name);
  return *option;
}

PortRange ports_or(const std::string& option) {
  const std::string text = text_or(option, "TUTTI_PORTS", "");
  if (text.empty()) return {};
  if (const std::optional<PortRange> range = PortRange::parse(text)) return *range;
  fail(option.empty() ? ErrorKind::Startup : ErrorKind::InvalidArgument,
       "{} is \"{}\". Set it to FIRST-LAST, such as 29501-29600, with ports from 1 to 65535.",
       option.empty() ? "TUTTI_PORTS" : "the option ports", text);
}

void check_encryption(const Settings& settings, const InitOptions& options) {
  const std::string& backend = settings.backend;
  if (backend == "mpi" || backend == "nccl" || options.backends.contains(backend)) {
    fail(ErrorKind::Unavailable,
         "TUTTI_ENCRYPT=1 cannot protect the {} backend, which makes connections of its own. "
         "Choose the backend auto or tcp.",
         backend);
  }
  if (settings.token.size() < kShortestTokenToEncrypt) {
    fail(ErrorKind::Startup,
         "TUTTI_ENCRYPT=1 needs a TUTTI_TOKEN of at least {} characters, but it is {}. Make one "
         "with `openssl rand -hex 32`, and give it to all ranks.",
         kShortestTokenToEncrypt, settings.token.empty() ? "not set" : "shorter");
  }
}

}  // namespace

Settings::Settings(const InitOptions& options)
    : backend(text_or(options.backend, "TUTTI_BACKEND", "auto")),
      timeout(seconds_or(options.timeout, "timeout", "TUTTI_TIMEOUT", 600)),
      heartbeat_timeout(seconds_or(options.heartbeat_timeout, "heartbeat_timeout",
                                   "TUTTI_HEARTBEAT_TIMEOUT", 30)),
      min_ranks(min_ranks_or(options.min_ranks)),
      reproducible(flag_or(options.reproducible, "TUTTI_REPRODUCIBLE", min_ranks > 0)),
      token(text_or(options.token, "TUTTI_TOKEN", "")),
      network_interface(text_or(options.network_interface, "TUTTI_INTERFACE", "")),
      ports(ports_or(options.ports)),
      encrypt(flag_or(options.encrypt, "TUTTI_ENCRYPT")),
      chunk_limit(round_up<std::size_t>(
          env_integer("TUTTI_CHUNK_BYTES", kCacheLine, kLargestChunk).value_or(kLargestChunk),
          kCacheLine)) {
  is_logged(LogLevel::Info);  // A malformed TUTTI_LOG is reported now, not with the first warning.
  if (encrypt) check_encryption(*this, options);
}

}  // namespace tutti::detail
