#pragma once

#include <string>

namespace tutti::run {

/// How an attempt ended.
struct Outcome {
  /// The launcher's exit code.
  int code = 0;
  std::string cause = {};
  /// No restart can help, or the user wants none.
  bool is_final = false;

  bool failed() const { return code != 0; }
};

}  // namespace tutti::run
