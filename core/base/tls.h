// TLS 1.3 on a non-blocking socket, between two ends that share a key. There are no certificates:
// the key is an external PSK, and X25519 gives each connection keys of its own.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

struct bio_st;
struct ssl_st;

namespace tutti::detail {

/// The most plaintext that one record holds.
inline constexpr std::size_t kTlsRecordBytes = 16384;
/// The first byte of every TLS connection.
inline constexpr std::byte kTlsHandshakeByte{22};

/// OpenSSL reads from the socket itself, one record at a time, so all later records stay where
/// `poll` sees them. It writes into a buffer of fixed size that always has room, from which the
/// session sends. So a full socket never keeps it from reading, and sending needs no memory.
///
/// Any thread may call it.
class TlsSession {
 public:
  enum class Role { Client, Server };
  enum class Fault {
    None,
    /// The two ends have different keys.
    OtherKey,
    /// One end has received something other than what its peer sent, or something that is not TLS.
    BadBytes,
  };

  /// `socket` must stay open for as long as the session is used.
  TlsSession(int socket, Role role, std::string key);

  /// Advances the handshake. It returns whether that is complete, or nothing once it has failed.
  /// `send` must wait for it, whereas `receive` advances it too. Throws if it cannot even begin.
  std::optional<bool> shake_hands();
  /// As in `Link`.
  std::optional<std::size_t> send(std::span<const std::byte> bytes);
  std::optional<std::size_t> receive(std::span<std::byte> bytes);

  Fault fault();
  /// In OpenSSL's words.
  std::string reason();
  const std::string& key() const { return key_; }

 private:
  struct Free {
    void operator()(ssl_st* ssl) const;
    void operator()(bio_st* bio) const;
  };

  /// Encrypts the start of `bytes` into the empty buffer, and returns how many.
  std::optional<std::size_t> seal(std::span<const std::byte> bytes);
  /// Whether the buffer is empty now, or nothing if the connection has ended.
  std::optional<bool> flush();
  /// After a call of OpenSSL's that has not succeeded: whether it only waits for the peer.
  bool is_waiting(int result);

  const int socket_;
  const std::string key_;
  std::mutex mutex_;
  std::unique_ptr<ssl_st, Free> ssl_;
  /// Where the ciphertext comes out.
  std::unique_ptr<bio_st, Free> outgoing_;
  /// Bytes that are encrypted, but count as taken only once the kernel has all their ciphertext.
  std::size_t sealed_ = 0;
  int records_under_key_ = 0;
  bool has_ended_ = false;
  /// OpenSSL's code for what ended the session, unless that was the connection's end.
  unsigned long error_ = 0;
};

}  // namespace tutti::detail
