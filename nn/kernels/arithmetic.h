#pragma once

#include "core/device/host_device.h"

/// Marks a kernel's arithmetic. It is always inlined, so that it takes on the instruction set of
/// the loop that runs it.
#define TUTTI_ARITHMETIC __attribute__((always_inline)) TUTTI_HOST_DEVICE inline
