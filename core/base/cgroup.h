// The limits that a container or a scheduler sets through cgroups, of version 1 or 2.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace tutti::detail {

/// The folders of this process's groups and of their ancestors, any of which may set a limit.
/// `controller` is "cpu", "memory" or "pids". Some of the folders may not exist.
std::vector<std::filesystem::path> cgroup_folders(std::string_view controller);

/// The lowest number that `file` holds in any of those folders.
std::optional<std::uint64_t> cgroup_limit(std::string_view controller, std::string_view file);

}  // namespace tutti::detail
