#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/elastic/standing.h"
#include "core/base/descriptor.h"
#include "core/base/stopwatch.h"
#include "tools/run/options.h"

namespace tutti::run {

/// What the launcher knows of its ranks' places in an elastic job. The ranks settle those among
/// themselves, and each notes its own in a file.
class Crew {
 public:
  enum class Exit {
    /// The program has come to its end, or this rank was not needed any more.
    Harmless,
    /// The job can go on without it.
    Loss,
    /// The program has failed.
    Fault,
  };

  explicit Crew(const Options& options) : options_(options) {}

  /// The path of the file for a process that is about to start as that rank.
  std::string enrol(int rank);
  /// `status` is that of `waitpid`.
  Exit judge(int rank, int status);
  /// Whether a rank has come to the program's end.
  bool has_finished() const { return last_generation_.has_value(); }

  /// The ranks that the job has long gone on without, or has finished without. They are to be
  /// killed.
  std::vector<int> find_strays();
  /// Whether the running ranks are too few to begin a job, and none is in one.
  bool is_stranded() const;

 private:
  struct Hand {
    detail::Descriptor file;
    /// Runs from when it was found left behind.
    std::optional<detail::Stopwatch> behind = {};
    bool is_unneeded = false;
  };

  const Options& options_;
  std::map<int, Hand> hands_;
  /// That of the first rank to finish.
  std::optional<detail::Standing> last_generation_;
};

}  // namespace tutti::run
