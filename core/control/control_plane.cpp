#include "core/control/control_plane.h"

#include <set>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

struct LivePlanes {
  std::mutex mutex;
  std::set<ControlPlane*> all;
};

/// Never freed, since a communicator may be a static object.
LivePlanes& live_planes() {
  static auto* const instance = new LivePlanes;
  return *instance;
}

void remember(ControlPlane& plane) {
  const std::lock_guard lock(live_planes().mutex);
  live_planes().all.insert(&plane);
}

void forget(ControlPlane& plane) {
  const std::lock_guard lock(live_planes().mutex);
  live_planes().all.erase(&plane);
}

/// After the destructors of static objects, which may still make calls.
[[gnu::destructor]] void leave_at_exit() { ControlPlane::leave_all_jobs(); }

}  // namespace

ControlPlane::ControlPlane(Wiring wiring, Seconds heartbeat_timeout, ErrorKind departure)
    : channel_(std::move(wiring), heartbeat_timeout), membership_(channel_, failure_, departure) {
  try {
    remember(*this);
    channel_.start({[this](int peer, std::string_view message) { dispatch(peer, message); },
                    [this](int peer, std::string_view cause) { membership_.on_loss(peer, cause); },
                    [this] { failure_.report_current_exception("keeping up its links"); },
                    data_links_.handler()});
  } catch (...) {
    failure_.report_current_exception("starting");
    forget(*this);
    throw Error(failure_.error());
  }
}

ControlPlane::~ControlPlane() {
  membership_.leave_job();
  linger_.wait();
  forget(*this);
  channel_.stop();
}

void ControlPlane::leave_all_jobs() {
  const std::lock_guard lock(live_planes().mutex);
  for (ControlPlane* plane : live_planes().all) {
    if (!plane->process_.is_inherited()) plane->membership_.leave_job();
  }
  for (ControlPlane* plane : live_planes().all) {
    if (!plane->process_.is_inherited()) plane->linger_.wait();
  }
}

void ControlPlane::dispatch(int peer, std::string_view message) {
  WireReader reader(message);
  switch (reader.next<Topic>()) {
    case Topic::Failure:
      failure_.report(reader.next_error());
      break;
    case Topic::Departure:
      membership_.on_departure(peer, reader);
      break;
    case Topic::Goodbye:
      membership_.on_goodbye(peer);
      notes_.on_goodbye();
      break;
    case Topic::Contribution:
      set_up_.on_contribution(peer, reader);
      break;
    case Topic::Gathered:
      set_up_.on_gathered(reader);
      break;
    case Topic::Question:
      stall_probe_.on_question(peer, reader);
      break;
    case Topic::Answer:
      stall_probe_.on_answer(peer, reader);
      break;
    case Topic::Note:
      notes_.on_note(reader);
      break;
    default:
      fail(ErrorKind::BadData,
           "a peer's message has an unknown topic. Run the same version of Tutti on all ranks.");
  }
  events_.notify();
}

}  // namespace tutti::detail
