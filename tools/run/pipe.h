#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "core/base/fail.h"
#include "core/base/file.h"

namespace tutti::run {

/// Both ends close on exec.
struct Pipe {
  detail::FileHandle reader;
  detail::FileHandle writer;
};

inline Pipe open_pipe() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) detail::fail_errno("open a pipe");
  return {detail::FileHandle(ends[0]), detail::FileHandle(ends[1])};
}

}  // namespace tutti::run
