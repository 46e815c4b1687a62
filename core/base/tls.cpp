#include "core/base/tls.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <utility>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "core/base/fail.h"
#include "core/base/openssl.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kPskIdentity = "tutti";
/// These go to the kernel in one call.
constexpr int kRecordsPerBatch = 4;
/// With room for the records' headers and tags, a key update and an alert.
constexpr std::size_t kOutgoingBytes = kRecordsPerBatch * kTlsRecordBytes + 1024;
/// An AES-GCM key is good for about 2^24 records (RFC 8446, section 5.5). Training sends more, and
/// OpenSSL does not change keys by itself.
constexpr int kRecordsPerKey = 1 << 16;

void require_tls(bool has_worked) { require_openssl(has_worked, "set up TLS 1.3"); }

unsigned give_psk(SSL* ssl, unsigned char* psk, unsigned room) {
  const std::string& key = static_cast<const TlsSession*>(SSL_get_app_data(ssl))->key();
  return key.copy(reinterpret_cast<char*>(psk), room);
}

/// Never freed, like the library that it is from.
SSL_CTX* tls_context() {
  // OpenSSL may shut down during `exit`. Open sessions outlast that, but a new one would crash.
  if (OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) != 1) {
    fail(ErrorKind::System,
         "cannot open an encrypted connection: OpenSSL has shut down. Finish all calls before "
         "the process exits.");
  }
  static SSL_CTX* const context = [] {
    SSL_CTX* const made = SSL_CTX_new_ex(openssl_library(), nullptr, TLS_method());
    require_tls(made != nullptr && SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) == 1 &&
                SSL_CTX_set_max_proto_version(made, TLS1_3_VERSION) == 1 &&
                SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") == 1 &&
                SSL_CTX_set1_groups_list(made, "X25519") == 1 &&
                SSL_CTX_set_num_tickets(made, 0) == 1);
    // These come from the system's openssl.cnf, and may allow a handshake without X25519.
    SSL_CTX_clear_options(made, SSL_CTX_get_options(made));
    // Tutti's own goodbye tells a rank that has left from one that was cut off.
    SSL_CTX_set_options(made, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_psk_server_callback(made, [](SSL* ssl, const char* /*identity*/, unsigned char* psk,
                                             unsigned room) { return give_psk(ssl, psk, room); });
    SSL_CTX_set_psk_client_callback(
        made, [](SSL* ssl, const char* /*hint*/, char* identity, unsigned identity_room,
                 unsigned char* psk, unsigned room) {
          identity[kPskIdentity.copy(identity, identity_room - 1)] = '\0';
          return give_psk(ssl, psk, room);
        });
    return made;
  }();
  return context;
}

}  // namespace

void TlsSession::Free::operator()(SSL* ssl) const { SSL_free(ssl); }
void TlsSession::Free::operator()(BIO* bio) const { BIO_free(bio); }

TlsSession::TlsSession(int socket, Role role, std::string key)
    : socket_(socket), key_(std::move(key)), ssl_(SSL_new(tls_context())) {
  require_tls(ssl_ != nullptr);
  BIO* written = nullptr;
  BIO* outgoing = nullptr;
  require_tls(BIO_new_bio_pair(&written, kOutgoingBytes, &outgoing, 1) == 1);
  outgoing_.reset(outgoing);
  SSL_set0_wbio(ssl_.get(), written);
  SSL_set0_rbio(ssl_.get(), BIO_new_socket(socket, BIO_NOCLOSE));
  require_tls(SSL_get_rbio(ssl_.get()) != nullptr && SSL_set_app_data(ssl_.get(), this) == 1);
  // No certificate is trusted, so a server cannot offer one in place of the key.
  SSL_set_verify(ssl_.get(), role == Role::Client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  (role == Role::Client ? SSL_set_connect_state : SSL_set_accept_state)(ssl_.get());
}

std::optional<bool> TlsSession::shake_hands() {
  const std::lock_guard lock(mutex_);
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result == 1 || is_waiting(result)) {
    flush();
    return result == 1;
  }
  // With nothing heard yet, the peer is not to blame.
  if (error_ != 0 && BIO_number_read(SSL_get_rbio(ssl_.get())) == 0) {
    fail(ErrorKind::System,
         "OpenSSL cannot begin TLS 1.3: {}. Check that this host's openssl.cnf allows AES-128-GCM "
         "and X25519.",
         openssl_reason(error_));
  }
  return std::nullopt;
}

std::optional<std::size_t> TlsSession::send(std::span<const std::byte> bytes) {
  std::size_t taken = 0;
  while (taken < bytes.size()) {
    const std::lock_guard lock(mutex_);  // Between batches, another thread may receive.
    if (sealed_ == 0) sealed_ = seal(bytes.subspan(taken)).value_or(0);
    const std::optional<bool> is_flushed = sealed_ > 0 ? flush() : std::nullopt;
    if (!is_flushed && taken == 0) return std::nullopt;
    if (is_flushed != true) break;
    const std::size_t step = std::min(sealed_, bytes.size() - taken);
    sealed_ -= step;
    taken += step;
  }
  return taken;
}

std::optional<std::size_t> TlsSession::receive(std::span<std::byte> bytes) {
  std::size_t filled = 0;
  do {
    const std::lock_guard lock(mutex_);
    if (has_ended_) return filled > 0 ? std::optional(filled) : std::nullopt;
    std::size_t size = 0;
    ERR_clear_error();
    if (SSL_read_ex(ssl_.get(), bytes.data() + filled, bytes.size() - filled, &size) != 1) {
      if (!is_waiting(0) && filled == 0) return std::nullopt;
      if (sealed_ == 0) flush();  // The handshake's replies.
      break;
    }
    filled += size;
  } while (bytes.size() - filled >= kTlsRecordBytes);  // Part of a record would stay in OpenSSL.
  return filled;
}

TlsSession::Fault TlsSession::fault() {
  const std::lock_guard lock(mutex_);
  if (error_ == 0) return Fault::None;
  // The server's finding, and the alerts by which different versions of OpenSSL report it.
  const int reason = ERR_GET_REASON(error_);
  const bool is_other_key = reason == SSL_R_BINDER_DOES_NOT_VERIFY ||
                            reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
                            reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR;
  return is_other_key ? Fault::OtherKey : Fault::BadBytes;
}

std::string TlsSession::reason() {
  const std::lock_guard lock(mutex_);
  return openssl_reason(error_);
}

std::optional<std::size_t> TlsSession::seal(std::span<const std::byte> bytes) {
  if (has_ended_) return std::nullopt;
  ERR_clear_error();
  if (records_under_key_ >= kRecordsPerKey &&
      SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    records_under_key_ = 0;
  }
  std::size_t size = std::min(bytes.size(), kRecordsPerBatch * kTlsRecordBytes);
  if (SSL_write_ex(ssl_.get(), bytes.data(), size, &size) != 1) {
    is_waiting(0);
    return std::nullopt;
  }
  records_under_key_ += static_cast<int>((size - 1) / kTlsRecordBytes) + 1;
  return size;
}

std::optional<bool> TlsSession::flush() {
  while (BIO_ctrl_pending(outgoing_.get()) > 0) {
    char* start = nullptr;
    const int size = BIO_nread0(outgoing_.get(), &start);
    const ssize_t sent = ::send(socket_, start, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return std::nullopt;
    if (sent > 0) BIO_nread(outgoing_.get(), &start, static_cast<int>(sent));
    if (sent < size) return false;
  }
  return true;
}

bool TlsSession::is_waiting(int result) {
  const int kind = SSL_get_error(ssl_.get(), result);
  if (kind == SSL_ERROR_WANT_READ) return true;
  has_ended_ = true;
  if (kind == SSL_ERROR_SSL) error_ = ERR_peek_last_error();
  ERR_clear_error();
  flush();  // An alert tells the peer why.
  return false;
}

}  // namespace tutti::detail
