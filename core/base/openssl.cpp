#include "core/base/openssl.h"

#include <openssl/crypto.h>
#include <openssl/err.h>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

/// Whoever starts OpenSSL decides whether `exit` shuts it down, so this gets ahead of the program.
[[gnu::constructor(101)]] void keep_openssl_through_exit() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

}  // namespace

OSSL_LIB_CTX* openssl_library() {
  static OSSL_LIB_CTX* const library = [] {
    require_openssl(OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1, "start");
    OSSL_LIB_CTX* const made = OSSL_LIB_CTX_new();
    require_openssl(made != nullptr, "start");
    return made;
  }();
  return library;
}

std::string openssl_reason(unsigned long error) {
  const char* const reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "no reason given";
}

void require_openssl(bool has_worked, std::string_view action) {
  if (has_worked) return;
  fail(ErrorKind::System, "OpenSSL cannot {}: {}.", action, openssl_reason(ERR_get_error()));
}

}  // namespace tutti::detail
