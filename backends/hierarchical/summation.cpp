#include "backends/hierarchical/summation.h"

#include <bit>

namespace tutti::detail {

Summation::Summation(const Hosts& hosts, const Call& call, bool reproducible)
    : reduction_(call.reduction()),
      is_lossy_(call.is_lossy && !reproducible),
      growths_(hosts.count()) {
  if (reproducible && is_float(call.dtype)) {
    add_subtrees(hosts, 0, hosts.rank_count());
    return;
  }
  for (int host = 0; host < hosts.count(); ++host) add(host, {0, hosts.ranks_on(host).size()}, 1);
}

void Summation::add_subtrees(const Hosts& hosts, int first, int count) {
  const int host = hosts.host_of(first);
  const int last = first + count - 1;
  const auto leaves = static_cast<std::size_t>(count);
  if (hosts.host_of(last) == host &&
      hosts.local_rank(last) - hosts.local_rank(first) == count - 1) {
    add(host, {static_cast<std::size_t>(hosts.local_rank(first)), leaves}, leaves);
    return;
  }
  const int left = static_cast<int>(std::bit_floor(leaves - 1));
  add_subtrees(hosts, first, left);
  add_subtrees(hosts, first + left, count - left);
}

void Summation::add(int host, Extent ranks, std::size_t leaves) {
  // A sum of 16-bit floats travels as float32: else it would be rounded twice, or overflow.
  const bool is_wide = is_half(reduction_.dtype) && ranks.size > 1 && !is_lossy_;
  subtrees_.push_back({host, ranks, growths_[host]});
  partials_.push_back({nullptr, leaves, is_wide});
  growths_[host] += is_wide ? 2 : 1;
}

void Summation::start(int host, std::span<const std::byte* const> inputs, Extent piece,
                      std::size_t bytes, std::byte* message) const {
  const std::size_t count = piece.size / size_of(reduction_.dtype);
  for (std::size_t index = 0; index < subtrees_.size(); ++index) {
    const Subtree& subtree = subtrees_[index];
    if (subtree.host != host) continue;
    std::byte* output =
        message + subtree.position * bytes + piece.offset * (partials_[index].is_wide ? 2 : 1);
    if (is_lossy_) {
      reduce(reduction_, inputs, {&output, 1}, count);
    } else if (subtree.ranks.size > 1) {
      reduce_subtree(reduction_, subtree.ranks.of(inputs), output, count);
    } else {
      copy_bytes(output, inputs[subtree.ranks.offset], piece.size);
    }
  }
}

void Summation::finish(std::span<const std::byte* const> messages, std::size_t bytes,
                       std::byte* result) {
  for (std::size_t index = 0; index < subtrees_.size(); ++index) {
    partials_[index].data = messages[subtrees_[index].host] + subtrees_[index].position * bytes;
  }
  const Reduction rest = is_lossy_ ? Reduction{reduction_.dtype, Op::Sum} : reduction_;
  finish_tree(rest, partials_, result, bytes / size_of(reduction_.dtype));
}

}  // namespace tutti::detail
