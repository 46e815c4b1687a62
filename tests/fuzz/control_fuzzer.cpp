// The control channel's frames and messages.
#include <cstdint>

#include "core/control/control_plane.h"

using namespace tutti;
using namespace tutti::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  ControlPlane control(0, std::vector<Link>(1), Seconds(30));  // One rank: it starts no thread.
  const RankMap rank_map{0, 0, {0}};
  control.membership().enter(std::make_shared<CallCounters>(rank_map));
  FrameBuffer frames;
  frames.append({reinterpret_cast<const char*>(data), size});
  while (const auto message = frames.next()) control.dispatch(0, *message);
  control.membership().check_departures(rank_map, {});
  return 0;
} catch (const Error&) {
  return 0;
}
