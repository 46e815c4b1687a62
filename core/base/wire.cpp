#include "core/base/wire.h"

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

std::optional<std::string> FrameBuffer::next() {
  std::uint64_t size = 0;
  if (pending_.size() < sizeof size) return std::nullopt;
  WireReader(pending_).get(size);
  if (size > kLargestFrame) malformed(fmt::format("claims {} bytes", size));
  if (pending_.size() < sizeof size + size) return std::nullopt;
  std::string frame = pending_.substr(sizeof size, size);
  pending_.erase(0, sizeof size + size);
  return frame;
}

}  // namespace tutti::detail
