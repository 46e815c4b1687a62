// Lets tutti::nn learn that a call is about to overwrite memory, which may be a tensor's.
#pragma once

#include <tutti/view.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Runs on the caller's thread before the call begins. It refuses the call by throwing.
using WriteObserver = void (*)(ConstView output);

/// There is one for the whole process. Null removes it, and calls then pay nothing.
TUTTI_INTERNAL void set_write_observer(WriteObserver observer);

}  // namespace tutti::detail
