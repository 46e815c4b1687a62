// What /proc tells of other processes.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "core/base/internal.h"

namespace tutti::detail {

/// 0 if the process is gone or hidden.
TUTTI_INTERNAL pid_t parent_of(pid_t process);
/// Its program and arguments. Empty if it is gone or hidden.
std::vector<std::string> command_of(pid_t process);

}  // namespace tutti::detail
