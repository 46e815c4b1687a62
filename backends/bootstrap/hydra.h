#pragma once

#include <string>

namespace tutti::detail {

/// MPICH's launcher names no job. This is the same for the ranks that it starts on one host, and
/// differs from any other job's there, also between containers.
std::string hydra_job_id();

}  // namespace tutti::detail
