// The control channel's frames and messages.
#include <cstdint>

#include "core/control/monitor.h"

using namespace tutti;
using namespace tutti::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  Monitor monitor(0, std::vector<Descriptor>(1), Seconds(30));  // One rank: it starts no thread.
  const Roster roster{0, 0, {0}};
  monitor.enter(std::make_shared<Standing>(roster));
  FrameBuffer frames;
  frames.append({reinterpret_cast<const char*>(data), size});
  while (const auto message = frames.next()) monitor.handle(0, *message);
  monitor.check_departures(roster, {});
  return 0;
} catch (const Error&) {
  return 0;
}
