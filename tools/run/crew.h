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
    /// Another process may take its place.
    Loss,
    /// It was to be such a replacement, but found no job that took it in.
    InVain,
    /// The job has not come about.
    FalseStart,
    /// The program has failed, or the job has stopped.
    Fault,
  };

  explicit Crew(const Options& options) : options_(options) {}

  /// For a process that is about to start as that rank: the variables that tie it to the launcher.
  std::map<std::string, std::string> enrol(int rank);
  /// `status` is that of `waitpid`.
  Exit judge(int rank, int status);
  /// Whether a rank has come to the program's end.
  bool has_finished() const { return last_generation_.has_value(); }

  /// Reads all files, and tells the ranks whether replacements are coming. Gives the ranks that the
  /// job has long gone on without, or has finished without. They are to be killed.
  std::vector<int> review(bool has_restarts_left);
  void announce(detail::Relief relief) const;
  /// The running ranks that have never had a place.
  int count_unplaced() const;
  /// Whether the job has begun, and this rank has had no place in it yet.
  bool is_newcomer(int rank) const;
  /// Whether the job has begun, and all ranks that had a place are gone. Known only on one node.
  bool is_orphaned() const;
  /// Whether the job has not begun, and too few ranks are left to begin. Known only on one node.
  bool is_too_small() const;

 private:
  struct Hand {
    detail::Descriptor file;
    /// As of the last review.
    detail::Standing standing = {};
    /// Runs while its generation is known to be over.
    std::optional<detail::Stopwatch> behind = {};
    bool is_unneeded = false;
  };

  void read_standings();
  detail::Relief outlook(bool has_restarts_left) const;
  bool is_behind(const detail::Standing& rank) const;

  const Options& options_;
  std::map<int, Hand> hands_;
  bool has_begun_ = false;
  /// The standing of the last rank that found no place in the generation after its own.
  detail::Standing failed_generation_;
  /// The standing of the first rank to finish.
  std::optional<detail::Standing> last_generation_;
};

}  // namespace tutti::run
