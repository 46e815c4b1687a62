#include "core/control/data_links.h"

#include <sys/eventfd.h>

#include "core/base/fail.h"
#include "core/base/log.h"

namespace tutti::detail {

DataLinks::Bundle::Bundle(DataLinks& owner, int lanes)
    : owner_(owner), lanes_(lanes), news_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!news_) fail_errno("create an event descriptor");
  const std::lock_guard lock(owner_.mutex_);
  first_number_ = std::exchange(owner_.next_number_, owner_.next_number_ + lanes);
  owner_.bundles_.push_back(this);
}

DataLinks::Bundle::~Bundle() {
  const std::lock_guard lock(owner_.mutex_);
  std::erase(owner_.bundles_, this);
}

void DataLinks::Bundle::open(Line line, int peers_number) {
  const std::lock_guard lock(owner_.mutex_);
  if (states_.try_emplace(line, State::Calling).second) owner_.channel_.call(line, peers_number);
}

std::vector<std::pair<Line, Link>> DataLinks::Bundle::take() {
  const std::lock_guard lock(owner_.mutex_);
  eventfd_t ignored = 0;
  eventfd_read(news_.get(), &ignored);
  has_news_ = false;
  return std::exchange(opened_, {});
}

LinkSource::Handler DataLinks::handler() {
  // The caller may be a stranger, so the job goes on. A rank that keeps calling in vain fails it.
  const auto warn = [this](const Error& error) {
    if (has_warned_.exchange(true)) return;
    log(LogLevel::Warning, fmt::format("rank {} {}", channel_.rank(), cause_of(error)));
  };
  return {[this](Line line) { return admits(line); },
          [this](Line line, Link link) { on_link(line, std::move(link)); },
          [this](const LinkSource::Setback& setback) { return should_retry(setback); }, warn};
}

DataLinks::Bundle* DataLinks::bundle_of(Line line) {
  for (Bundle* bundle : bundles_) {
    if (line.number >= bundle->first_number_ &&
        line.number - bundle->first_number_ < bundle->lanes_)
      return bundle;
  }
  return nullptr;
}

bool DataLinks::admits(Line line) {
  const std::lock_guard lock(mutex_);
  Bundle* const bundle = bundle_of(line);
  if (bundle == nullptr) return false;
  const auto [entry, is_new] = bundle->states_.try_emplace(line, Bundle::State::Open);
  if (!is_new && (entry->second == Bundle::State::Open || line.peer < channel_.rank()))
    return false;
  entry->second = Bundle::State::Open;
  return true;
}

void DataLinks::on_link(Line line, Link link) {
  const std::lock_guard lock(mutex_);
  Bundle* const bundle = bundle_of(line);
  if (bundle == nullptr) return;
  bundle->states_[line] = Bundle::State::Open;
  bundle->opened_.emplace_back(line, std::move(link));
  bundle->has_news_ = true;
  eventfd_write(bundle->news_.get(), 1);
}

bool DataLinks::should_retry(const LinkSource::Setback& setback) {
  const Line line = setback.line;
  if (failure_.has_happened() || membership_.has_left_job() ||
      membership_.has_said_goodbye(line.peer)) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  Bundle* const bundle = bundle_of(line);
  if (bundle == nullptr || bundle->states_[line] == Bundle::State::Open) return false;
  if (setback.waited <= channel_.patience()) return true;
  failure_.report({ErrorKind::RankLost, setback.complaint, {line.peer}});
  return false;
}

}  // namespace tutti::detail
