// The control channel's frames and messages.
#include <cstdint>

#include "core/control/control_plane.h"

using namespace tutti;
using namespace tutti::detail;

namespace {

void feed_overlay(std::string_view bytes) try {
  constexpr int kRanks = Ring::kLargestComplete + 1;
  Overlay overlay(Ring(0, std::vector<int>(kRanks)), std::vector<Link>(kRanks), Seconds(30));
  for (const int peer : {1, 4}) overlay.add(peer, {});
  FrameBuffer frames;
  frames.append(bytes);
  while (const auto frame = frames.next()) {
    overlay.receive(overlay.neighbours().front(), *frame);
    overlay.next_to_call();
  }
} catch (const Error&) {
  return;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  feed_overlay({reinterpret_cast<const char*>(data), size});
  ControlPlane control({Ring(0, {0}), std::vector<Link>(1)}, Seconds(30));  // It starts no thread.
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
