#include "backends/bootstrap/torch_store.h"

#include <cstdint>

#include "core/base/fail.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

enum class Request : std::uint8_t { Validate = 0, Set = 1, Get = 3, Check = 5 };
constexpr std::uint32_t kValidationNumber = 0x3C85F7CE;
constexpr std::size_t kLongestValue = 4096;

}  // namespace

TorchStore::TorchStore(Link link, Seconds timeout) : link_(std::move(link)), timeout_(timeout) {
  request(pack(Request::Validate, kValidationNumber));
}

void TorchStore::no_answer() const {
  if (has_answered_) {
    fail(ErrorKind::Startup,
         "torchrun's store stopped answering before the ranks had met. It ends with the torchrun "
         "on the master's host: see the output there.");
  }
  fail(
      ErrorKind::Startup,
      "torchrun's store does not answer. Check that MASTER_ADDR and MASTER_PORT lead to a torchrun "
      "that still runs, of PyTorch 2.2 or later.");
}

void TorchStore::request(const std::string& message) {
  Deadline deadline(timeout_);
  if (!send_all(link_, message, deadline)) no_answer();
}

void TorchStore::set(std::string_view key, std::string_view value) {
  request(pack(Request::Set, key, value));
  get(key);  // Setting has no reply; this one proves that the store has understood.
}

std::string TorchStore::get(std::string_view key) {
  Deadline deadline(timeout_);
  request(pack(Request::Check, std::uint64_t{1}, key));
  const std::optional<std::string> is_missing = receive_exactly(link_, 1, deadline);
  if (!is_missing) no_answer();
  has_answered_ = true;
  if (is_missing->front() != 0) return {};
  request(pack(Request::Get, key));
  std::optional<std::string> value = receive_text(link_, kLongestValue, deadline);
  if (!value) no_answer();
  return std::move(*value);
}

}  // namespace tutti::detail
