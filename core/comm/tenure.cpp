#include "core/comm/tenure.h"

#include <optional>

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/comm/arguments.h"
#include "core/comm/group.h"
#include "core/comm/live_engines.h"

namespace tutti {
namespace detail {

Communicator next_generation(const Communicator& world, const CallOptions& options) {
  Group& group = *Access::group(world);
  const std::shared_ptr<Succession> succession = group.tenure().succession();
  if (group.info().min_ranks == 0) {
    fail(ErrorKind::InvalidState,
         "only the world of an elastic job can regroup. Start the job with `tutti-run --min-ranks "
         "N`, and call this on what init() or the last regroup() gave.");
  }
  // If the job is sound, no rank must end it while another, or its GPU, is in an earlier call.
  std::optional<Error> loss;
  try {
    for_device_paths(*group.job(), &DevicePath::flush);
    group.run(CallMaker(group.rank_map(), options).barrier(Purpose::Regroup));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::RankLost) throw;
    if (!error.ranks().empty()) loss = error;
  }
  Communicator next = succession->next(group.retire());
  const JobInfo& info = Access::group(next)->info();
  if (loss && next.is_main()) {
    log(LogLevel::Warning, fmt::format("{}\nThe job has regrouped, with {} of its {} ranks.",
                                       cause_of(*loss), next.size(), info.full_size));
  }
  return next;
}

Error too_few_ranks(const Communicator& world, std::string_view outcome) {
  const JobInfo& info = Access::group(world)->info();
  return {ErrorKind::RankLost,
          fmt::format("the job is down to {} of its {} ranks, and needs {}.{} To go on in such a "
                      "case, lower --min-ranks or raise --max-restarts. To wait longer for "
                      "newcomers, raise TUTTI_HEARTBEAT_TIMEOUT.",
                      world.size(), info.full_size, info.min_ranks, outcome)};
}

void note_shards(const Communicator& group) { Access::group(group)->job()->note_shards(); }

}  // namespace detail

Communicator Communicator::regroup(const CallOptions& options) const {
  Communicator next = detail::next_generation(*this, options);
  if (next.size() < next.group_->info().min_ranks) throw detail::too_few_ranks(next);
  return next;
}

bool Communicator::has_newcomers() const {
  return (detail::Access::group(*this)->tenure().heard() & detail::Tenure::kNewcomers) != 0;
}

}  // namespace tutti
