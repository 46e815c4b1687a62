// How Tutti reports a failure.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include <tutti/export.h>

namespace tutti {

/// The cause of an `Error`, for a program that treats some causes apart.
enum class ErrorKind {
  InvalidArgument,  ///< The call was refused and changed nothing.
  InvalidState,     ///< The call is not allowed now, as after `close()`.
  Startup,          ///< The ranks could not form a job.
  Mismatch,         ///< Ranks disagree on a call, a model or a setting.
  RankLost,         ///< A rank died, froze or left.
  Timeout,          ///< A live rank did not arrive in time.
  Aborted,          ///< A rank's own code failed or gave up.
  Unavailable,      ///< The build or the machine lacks something: MPI, a GPU, memory.
  Io,               ///< A file could not be read or written.
  BadData,          ///< A file or message is malformed, cut or altered.
  System,           ///< The operating system or a library below Tutti failed.
};

/// Tutti's one exception type. `what()` says what happened, where, and what to do.
class TUTTI_API Error : public std::runtime_error {
 public:
  /// `what()` is `message` behind "tutti: ", which is added unless it is there already.
  Error(ErrorKind kind, const std::string& message, std::vector<int> ranks = {});

  ErrorKind kind() const noexcept { return kind_; }
  /// The ranks at fault, ascending and numbered as in the whole job. May be empty.
  const std::vector<int>& ranks() const noexcept { return ranks_; }

 private:
  ErrorKind kind_;
  std::vector<int> ranks_;
};

}  // namespace tutti
