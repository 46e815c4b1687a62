#include "core/c_api/start_up_callback.h"

#include <cstdint>
#include <vector>

namespace tutti::detail::c_api {
namespace {

/// Far more than a rank has to say at start-up.
constexpr std::uint64_t kLongestStartUpText = 1 << 20;

[[noreturn]] void blame_callback(std::string_view fault) {
  fail(ErrorKind::Startup,
       "the all_gather callback {}. It must put rank r's `mine` at `all` + r * `bytes`, on every "
       "rank, and return 0.",
       fault);
}

template <class T>
std::vector<T> gather_blocks(const tutti_init_options& options, const std::vector<T>& mine) {
  std::vector<T> all(mine.size() * options.size);
  const int result = options.all_gather(options.all_gather_context, mine.data(), all.data(),
                                        mine.size() * sizeof(T));
  if (result != 0) blame_callback(fmt::format("returned {}", result));
  if (!std::equal(mine.begin(), mine.end(), all.begin() + mine.size() * options.rank)) {
    blame_callback(fmt::format("did not give rank {} its own block back", options.rank));
  }
  return all;
}

}  // namespace

AllGather to_all_gather(const tutti_init_options& options) {
  return [options](const std::string& mine) {
    const auto lengths = gather_blocks(options, std::vector<std::uint64_t>{mine.size()});
    const std::uint64_t longest = std::ranges::max(lengths);
    if (longest > kLongestStartUpText) blame_callback("garbled another rank's block");
    // One byte more, so that the callback never sees an empty block.
    std::vector<char> padded(longest + 1);
    std::ranges::copy(mine, padded.begin());
    const std::vector<char> all = gather_blocks(options, padded);
    std::vector<std::string> texts(lengths.size());
    for (std::size_t rank = 0; rank < texts.size(); ++rank) {
      texts[rank].assign(&all[rank * padded.size()], lengths[rank]);
    }
    return texts;
  };
}

}  // namespace tutti::detail::c_api
