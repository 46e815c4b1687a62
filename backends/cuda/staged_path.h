#pragma once

#include <memory>
#include <string>

#include "core/transport/device_path.h"

namespace tutti::detail {

namespace gpu {
class Event;
}

/// Runs calls on GPU memory over the host's transport, on copies in host memory. It works on any
/// backend, with any number of ranks on a card, and beside ranks that pass CPU memory.
/// `notice`, unless empty, is printed at the first call.
std::unique_ptr<DevicePath> make_staged_path(const RankMap& rank_map,
                                             const std::string& notice = {});

/// Stages a call that was made earlier, when its stream was at `inputs_ready`. Both arguments must
/// outlive the result.
std::unique_ptr<DeviceCall> stage_late(const Call& call, int rank, const gpu::Event& inputs_ready);

/// Refuses a call whose memory is not on the GPU that it names.
void require_on_their_device(const Call& call);

}  // namespace tutti::detail
