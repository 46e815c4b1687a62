#include "core/agreement/same_lines.h"

#include <algorithm>
#include <utility>

#include "core/agreement/agreement.h"
#include "core/base/fail.h"

namespace tutti::detail {
namespace {

struct Version {
  std::string_view line;
  std::vector<int> ranks;
};

/// Takes the next line off each rank's text, and groups the ranks by it.
std::vector<Version> next_versions(std::vector<std::string_view>& texts) {
  std::vector<Version> versions;
  for (int rank = 0; std::cmp_less(rank, texts.size()); ++rank) {
    std::string_view& text = texts[rank];
    const std::string_view line = text.empty() ? "nothing" : text.substr(0, text.find('\0'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    auto version = std::ranges::find(versions, line, &Version::line);
    if (version == versions.end()) version = versions.insert(version, {line, {}});
    version->ranks.push_back(rank);
  }
  return versions;
}

}  // namespace

void require_same_lines(const Communicator& group, const std::vector<std::string>& lines,
                        std::string_view subject, std::string_view remedy,
                        const CallOptions& options) {
  if (group.size() == 1) return;
  std::string mine;
  for (const std::string& line : lines) mine += line + '\0';
  const std::vector<std::string> all = group.all_gather_strings(mine, options);

  std::vector<std::string_view> texts(all.begin(), all.end());
  while (!std::ranges::all_of(texts, &std::string_view::empty)) {
    const std::vector<Version> versions = next_versions(texts);
    if (versions.size() == 1) continue;
    const auto usual = std::ranges::max_element(
        versions, {}, [](const Version& version) { return version.ranks.size(); });
    std::string message = fmt::format("ranks disagree on {}\n", subject);
    std::vector<int> at_fault;
    for (const Version& version : versions) {
      message += fmt::format("  {:<12}  {}\n", name_ranks(in_whole_job(group, version.ranks)),
                             version.line);
      if (&version == &*usual) continue;
      at_fault.insert(at_fault.end(), version.ranks.begin(), version.ranks.end());
    }
    throw Error(ErrorKind::Mismatch, message.append(remedy), in_whole_job(group, at_fault));
  }
}

}  // namespace tutti::detail
