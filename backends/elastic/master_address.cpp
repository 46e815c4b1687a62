#include "backends/elastic/master_address.h"

#include "core/base/threads.h"

namespace tutti::detail {

MasterAddress::MasterAddress(std::string name) : name_(std::move(name)) { look_up(); }

MasterAddress::~MasterAddress() {
  if (thread_.joinable()) thread_.join();
}

std::vector<std::string> MasterAddress::hosts() {
  const std::lock_guard lock(mutex_);
  if (Clock::now() >= due_ && !Address::numeric(name_, 0)) {
    if (thread_.joinable()) thread_.join();
    thread_ = start_thread("tutti-resolve", [this] { look_up(); });
    due_ = Clock::time_point::max();
  }
  return hosts_;
}

void MasterAddress::look_up() {
  std::vector<std::string> found;
  for (const Address& address : Address::resolve(name_, 0)) found.push_back(address.host());
  const std::lock_guard lock(mutex_);
  if (!found.empty()) hosts_ = std::move(found);
  due_ = Clock::now() + std::chrono::seconds(1);
}

}  // namespace tutti::detail
