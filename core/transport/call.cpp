#include "core/transport/call.h"

#include <array>
#include <string_view>

#include <fmt/core.h>

namespace tutti::detail {
namespace {

std::string list(std::span<const std::size_t> counts) {
  constexpr std::size_t kMostShown = 16;
  std::string text;
  for (std::size_t i = 0; i < counts.size() && i < kMostShown; ++i) {
    text += fmt::format("{}{}", i == 0 ? "" : ", ", counts[i]);
  }
  return counts.size() > kMostShown ? text + ", ..." : text;
}

std::string arguments(const Call& call) {
  using enum CollectiveKind;
  const std::string type = to_string(call.dtype);
  if (call.purpose == Purpose::Strings || call.purpose == Purpose::Split ||
      call.purpose == Purpose::Close)
    return "";
  if (call.kind == AllGatherUneven) return fmt::format("{}[{}]", type, list(call.output_counts));
  if (call.kind == AllToAllUneven) {
    return fmt::format("{0}[{1}] to {0}[{2}]", type, list(call.input_counts),
                       list(call.output_counts));
  }
  const std::string data = fmt::format("{}[{}]", type, call.count);
  if (call.purpose == Purpose::Send) return fmt::format("{}, to {}", data, call.root);
  if (call.sender != nullptr) return data;
  if (call.purpose == Purpose::Receive) return fmt::format("{}, from {}", data, call.root);
  if (call.kind == Barrier && call.purpose != Purpose::Allocate) return "";
  const bool has_root = call.fans_out() || call.kind == Reduce || call.kind == Gather;
  return data + (call.reduces() ? ", " + to_string(call.op) : "") +
         (call.is_lossy ? ", lossy" : "") + (has_root ? fmt::format(", root {}", call.root) : "");
}

}  // namespace

const char* name_of(const Call& call) {
  static constexpr std::array kKinds = {
      "all_reduce", "reduce",  "broadcast",      "all_gather", "all_gather_uneven",
      "gather",     "scatter", "reduce_scatter", "all_to_all", "all_to_all_uneven",
      "barrier"};
  static constexpr std::array kPurposes = {
      "",        "all_gather_strings", "split", "allocate", "close",
      "regroup", "sharded_step",       "send",  "receive"};
  if (call.sender != nullptr) return "receive_any";
  return call.purpose == Purpose::Plain ? kKinds[static_cast<int>(call.kind)]
                                        : kPurposes[static_cast<int>(call.purpose)];
}

std::string_view file_name(const CallSite& site) {
  const std::string_view path = site.file != nullptr ? site.file : "";
  return path.substr(path.rfind('/') + 1);
}

std::string describe(const Call& call) {
  std::string text = arguments(call);
  if (call.agrees_only) text += ", on a GPU";
  if (call.options.tag != 0) {
    text += fmt::format("{}tag {}", text.empty() ? "" : ", ", call.options.tag);
  }
  const CallSite& site = call.options.site;
  text = fmt::format("{}({})", name_of(call), text);
  // A caller from another language may have no site to give.
  if (file_name(site).empty()) return text;
  return fmt::format("{}  at {}:{}", text, file_name(site), site.line);
}

}  // namespace tutti::detail
