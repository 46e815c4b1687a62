#include "backends/net/crypto.h"

#include <unistd.h>

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "core/base/fail.h"
#include "core/base/openssl.h"
#include "core/base/wire.h"

namespace tutti::detail {

Key Key::derive(std::string_view purpose) const {
  return {derive_key(pack(bytes, purpose)), encrypts};
}

std::string random_bytes(std::size_t size) {
  std::string bytes(size, '\0');
  if (getentropy(bytes.data(), size) != 0) fail_errno("get random bytes");
  return bytes;
}

std::string random_token(std::size_t size) { return to_hex(random_bytes(size)); }

std::string to_hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

std::string derive_key(std::string_view material) { return mac_of(material, "tutti"); }

std::string mac_of(std::string_view message, std::string_view key) {
  std::string mac(kDigestSize, '\0');
  require_openssl(
      EVP_Q_mac(openssl_library(), "HMAC", nullptr, "SHA256", nullptr, key.data(), key.size(),
                reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                reinterpret_cast<unsigned char*>(mac.data()), mac.size(), nullptr) != nullptr,
      "compute HMAC-SHA-256");
  return mac;
}

bool macs_match(std::string_view expected, std::string_view given) {
  return expected.size() == given.size() &&
         CRYPTO_memcmp(expected.data(), given.data(), given.size()) == 0;
}

}  // namespace tutti::detail
