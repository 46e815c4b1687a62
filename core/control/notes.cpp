#include "core/control/notes.h"

#include <utility>

namespace tutti::detail {

void Notes::listen(Listener listener) {
  const std::lock_guard lock(listener_mutex_);
  listener_ = std::move(listener);
}

void Notes::send(const Subject& subject, const std::string& note) {
  const int peer = std::get<0>(subject);
  const std::string message = pack(Topic::Note) + note;
  const std::lock_guard lock(mutex_);
  if (floods_) return channel_.announce_to(peer, message);
  if (!channel_.is_complete()) latest_[subject] = message;
  channel_.route(peer, message);
}

void Notes::on_note(WireReader& note) {
  const std::lock_guard lock(listener_mutex_);
  if (listener_) listener_(note);
}

void Notes::on_goodbye() {
  if (channel_.is_complete()) return;  // No rank stands between two others.
  const std::lock_guard lock(mutex_);
  floods_ = true;
  for (const auto& [subject, message] : std::exchange(latest_, {})) {
    channel_.announce_to(std::get<0>(subject), message);
  }
}

}  // namespace tutti::detail
