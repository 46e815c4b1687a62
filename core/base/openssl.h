// Tutti's own instance of OpenSSL.
#pragma once

#include <string>
#include <string_view>

struct ossl_lib_ctx_st;

namespace tutti::detail {

/// It shares no providers with the program's own use of OpenSSL. Ranks still talk and open links
/// while the process exits, so it is never freed, and OpenSSL shuts down only if it was started
/// before Tutti was loaded.
ossl_lib_ctx_st* openssl_library();

/// OpenSSL's words for one of its error codes.
std::string openssl_reason(unsigned long error);
/// Throws "OpenSSL cannot `action`", with OpenSSL's reason, unless it has worked.
void require_openssl(bool has_worked, std::string_view action);

}  // namespace tutti::detail
