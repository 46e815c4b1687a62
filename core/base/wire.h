// Messages between ranks: numbers as they lie in memory, strings and lists behind their length.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <tutti/error.h>

namespace tutti::detail {

static_assert(std::endian::native == std::endian::little, "Tutti's formats are little-endian");

template <class T>
concept WireNumber = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class WireWriter {
 public:
  template <WireNumber T>
  void put(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void put(std::string_view text) {
    put<std::uint64_t>(text.size());
    bytes_ += text;
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put<std::uint64_t>(items.size());
    for (const T& item : items) put(item);
  }
  void put(const Error& error) {
    put(error.kind());
    put(error.ranks());
    put(std::string_view(error.what()));
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

template <class... Values>
std::string pack(const Values&... values) {
  WireWriter writer;
  (writer.put(values), ...);
  return writer.take();
}

/// Throws `ErrorKind::BadData` rather than read past the end or allocate more than is there.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  template <WireNumber T>
  void get(T& value) {
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  }
  void get(bool& value) { value = next<std::uint8_t>() != 0; }
  void get(std::string& text) { text = take(next<std::uint64_t>()); }
  template <class T>
  void get(std::vector<T>& items) {
    items.clear();
    for (auto left = next<std::uint64_t>(); left > 0; --left) items.push_back(next<T>());
  }

  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }
  Error next_error();
  /// What has not been read yet.
  std::string_view rest() const { return rest_; }

  template <class... Values>
  void unpack(Values&... values) {
    (get(values), ...);
  }

 private:
  std::string_view take(std::size_t size);

  std::string_view rest_;
};

/// The one value that `pack(value)` made into `bytes`.
template <class T>
T unpack(std::string_view bytes) {
  return WireReader(bytes).next<T>();
}

/// Cuts a byte stream into the messages that `pack(message)` put there.
class FrameBuffer {
 public:
  static constexpr std::size_t kLargestFrame = std::size_t{64} << 20;

  void append(std::string_view bytes);
  /// The next whole message, if there is one. It is valid until the next `append`. Throws on a
  /// length above `kLargestFrame`.
  std::optional<std::string_view> next();

 private:
  std::string bytes_;
  std::size_t taken_ = 0;
};

}  // namespace tutti::detail
