#include "core/base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>

#include <fmt/core.h>

namespace tutti::detail {

std::vector<std::filesystem::path> cgroup_folders(std::string_view controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream lines("/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    std::filesystem::path root = "/sys/fs/cgroup";
    if (!controllers.empty()) {  // Version 1 mounts each controller apart.
      const std::string wanted = fmt::format(",{},", controller);
      if (fmt::format(",{},", controllers).find(wanted) == std::string::npos) continue;
      root /= controller;
    }
    // A container may see its own group at the root, under the path that it has on the host.
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      folders.push_back(root / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

std::optional<std::uint64_t> cgroup_limit(std::string_view controller, std::string_view file) {
  std::optional<std::uint64_t> lowest;
  for (const std::filesystem::path& folder : cgroup_folders(controller)) {
    std::uint64_t limit = 0;
    if (std::ifstream(folder / file) >> limit) lowest = std::min(limit, lowest.value_or(limit));
  }
  return lowest;
}

}  // namespace tutti::detail
