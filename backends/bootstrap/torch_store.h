#pragma once

#include <string>
#include <string_view>

#include "backends/net/socket.h"

namespace tutti::detail {

/// A client of the key-value store that torchrun's agent serves (PyTorch 2.2 and later).
class TorchStore {
 public:
  TorchStore(Link link, Seconds timeout);

  void set(std::string_view key, std::string_view value);
  /// Empty while the key is not set.
  std::string get(std::string_view key);

 private:
  void request(const std::string& message);
  [[noreturn]] void no_answer() const;

  Link link_;
  Seconds timeout_;
  bool has_answered_ = false;
};

}  // namespace tutti::detail
