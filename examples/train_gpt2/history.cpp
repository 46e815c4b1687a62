#include "examples/train_gpt2/history.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include <fmt/core.h>

namespace fs = std::filesystem;

namespace {

fs::path with_suffix(const fs::path& checkpoint, const std::string& suffix) {
  return checkpoint.parent_path() /
         (checkpoint.stem().string() + suffix + checkpoint.extension().string());
}

fs::path step_path(const fs::path& checkpoint, std::int64_t step) {
  return with_suffix(checkpoint, fmt::format("-step{}", step));
}

std::set<std::int64_t> kept_steps(const fs::path& checkpoint) {
  const std::size_t prefix = (checkpoint.stem().string() + "-step").size();
  std::set<std::int64_t> steps;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(fs::absolute(checkpoint).parent_path())) {
    const std::string name = entry.path().filename();
    std::int64_t step = 0;
    std::from_chars(name.data() + std::min(prefix, name.size()), name.data() + name.size(), step);
    if (step >= 0 && name == step_path(checkpoint, step).filename()) steps.insert(step);
  }
  return steps;
}

}  // namespace

std::string best_path(const std::string& checkpoint) { return with_suffix(checkpoint, "-best"); }

void keep_last(const std::string& checkpoint, std::int64_t step, std::size_t count) {
  // The next save replaces the file and does not write into it, so a link is as good as a copy.
  const fs::path partial = with_suffix(checkpoint, "-step") += ".partial";
  fs::remove(partial);
  std::error_code has_no_links;
  fs::create_hard_link(fs::canonical(checkpoint), partial, has_no_links);
  if (has_no_links) fs::copy_file(checkpoint, partial);
  fs::rename(partial, step_path(checkpoint, step));

  // Later steps are those of a run that went further. They are not this one's to remove.
  std::set<std::int64_t> steps = kept_steps(checkpoint);
  steps.erase(steps.upper_bound(step), steps.end());
  for (; steps.size() > count; steps.erase(steps.begin())) {
    fs::remove(step_path(checkpoint, *steps.begin()));
  }
}
