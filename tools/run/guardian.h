// Making sure that no process outlives the job.
#pragma once

#include <sys/types.h>

#include <vector>

#include "core/base/descriptor.h"

namespace tutti::run {

/// A small process that kills the ranks' process groups if the launcher dies without doing so.
/// The kernel's parent-death signal reaches only the ranks, not what a wrapper script started.
///
/// Construct it before any thread. The launcher then also adopts every orphan of the job.
class Guardian {
 public:
  Guardian();
  ~Guardian();

  /// Safe between fork and exec, where a rank calls it for itself.
  void watch(pid_t group) const { tell(group); }
  /// Kills and reaps every descendant of the launcher, also those that left their group.
  void kill_descendants() const;

 private:
  void tell(pid_t message) const;

  /// The guardian, and children left by a shell that replaced itself with the launcher.
  std::vector<pid_t> spared_;
  detail::Descriptor pipe_;
  pid_t process_ = -1;
};

}  // namespace tutti::run
