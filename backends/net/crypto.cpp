#include "backends/net/crypto.h"

#include <sodium.h>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

void start_sodium() {
  if (sodium_init() < 0) fail(ErrorKind::System, "libsodium cannot start: it has no entropy.");
}

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

std::string random_bytes(std::size_t size) {
  start_sodium();
  std::string bytes(size, '\0');
  randombytes_buf(bytes.data(), size);
  return bytes;
}

std::string random_token(std::size_t size) { return to_hex(random_bytes(size)); }

std::string to_hex(std::string_view bytes) {
  std::string text(2 * bytes.size(), '\0');
  sodium_bin2hex(text.data(), text.size() + 1, bytes_of(bytes), bytes.size());
  return text;
}

std::string derive_key(std::string_view material) { return mac_of(material, {}); }

std::string mac_of(std::string_view message, std::string_view key) {
  start_sodium();
  std::string digest(kDigestSize, '\0');
  crypto_generichash(reinterpret_cast<unsigned char*>(digest.data()), digest.size(),
                     bytes_of(message), message.size(), bytes_of(key), key.size());
  return digest;
}

bool macs_match(std::string_view expected, std::string_view given) {
  return expected.size() == given.size() &&
         sodium_memcmp(expected.data(), given.data(), given.size()) == 0;
}

}  // namespace tutti::detail
