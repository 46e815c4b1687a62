#include "core/base/wire.h"

#include <utility>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

[[noreturn]] void malformed(std::string_view flaw) {
  fail(ErrorKind::BadData, "a peer's message {}. Run the same version of Tutti on all ranks.",
       flaw);
}

}  // namespace

std::string_view WireReader::take(std::size_t size) {
  if (size > rest_.size()) malformed("is cut short");
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

Error WireReader::next_error() {
  const auto kind = next<ErrorKind>();
  auto ranks = next<std::vector<int>>();
  return {kind, next<std::string>(), std::move(ranks)};
}

void FrameBuffer::append(std::string_view bytes) {
  bytes_.erase(0, std::exchange(taken_, 0)).append(bytes);
}

std::optional<std::string_view> FrameBuffer::next() {
  const std::string_view pending = std::string_view(bytes_).substr(taken_);
  std::uint64_t size = 0;
  if (pending.size() < sizeof size) return std::nullopt;
  WireReader(pending).get(size);
  if (size > kLargestFrame) malformed(fmt::format("claims {} bytes", size));
  if (pending.size() < sizeof size + size) return std::nullopt;
  taken_ += sizeof size + size;
  return pending.substr(sizeof size, size);
}

}  // namespace tutti::detail
