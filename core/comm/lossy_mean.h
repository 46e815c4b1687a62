#pragma once

#include <tutti/comm.h>

namespace tutti::detail {

/// An all-reduce with `Op::Mean` of 16-bit floats, for compression. Unless the job is reproducible,
/// each host's part of the mean crosses the network in that type, and not as float32.
Work lossy_mean_async(const Communicator& group, View data, const CallOptions& options);

}  // namespace tutti::detail
