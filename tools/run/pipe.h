#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "core/base/descriptor.h"
#include "core/base/fail.h"

namespace tutti::run {

/// Both ends outlast a fork, and close on exec.
struct Pipe {
  detail::Descriptor reader;
  detail::Descriptor writer;
};

inline detail::Descriptor pipe_end(int number) {
  return detail::Descriptor(number, detail::OnFork::Keep);
}

inline Pipe open_pipe() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) detail::fail_errno("open a pipe");
  return {pipe_end(ends[0]), pipe_end(ends[1])};
}

}  // namespace tutti::run
