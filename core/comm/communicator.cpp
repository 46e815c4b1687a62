// What a communicator knows, and the calls that make and end groups and their memory.
#include <algorithm>
#include <array>
#include <new>

#include <tutti/comm.h>

#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/base/splitmix.h"
#include "core/comm/arguments.h"
#include "core/comm/group.h"
#include "core/comm/traits.h"
#include "core/device/device.h"

namespace tutti {
namespace {

using detail::Access;
using detail::Call;
using detail::CallMaker;
using detail::Purpose;
using detail::splitmix;

const RankInfo& own_info(const Communicator& group) {
  return Access::group(group)->info().ranks[group.rank()];
}

}  // namespace

const std::shared_ptr<detail::Group>& Access::group(const Communicator& communicator) {
  if (!communicator.group_) {
    detail::fail(ErrorKind::InvalidState, "this communicator was moved from. Copy it instead.");
  }
  return communicator.group_;
}

Communicator::Communicator(std::shared_ptr<detail::Group> group) : group_(std::move(group)) {}

int Communicator::rank() const { return Access::group(*this)->rank_map().rank; }
int Communicator::size() const { return Access::group(*this)->rank_map().size(); }
int Communicator::local_rank() const { return own_info(*this).local_rank; }
int Communicator::local_size() const { return own_info(*this).local_size; }
std::string Communicator::backend() const { return Access::group(*this)->info().backend; }
Device Communicator::device() const { return own_info(*this).device; }
JobInfo Communicator::job() const { return Access::group(*this)->info(); }

Communicator Communicator::split(int color, int key, const CallOptions& options) const try {
  detail::Group& parent = *Access::group(*this);
  const std::array mine = {color, key};
  std::vector<int> colors_and_keys(2 * size());
  Call call = CallMaker(parent.rank_map(), options).all_gather(mine, colors_and_keys);
  call.purpose = Purpose::Split;
  const auto turn = parent.take_turn(call);
  parent.run(call);

  std::vector<int> ranks = detail::all_ranks(size());
  std::erase_if(ranks, [&](int rank) { return colors_and_keys[2 * rank] != color; });
  std::stable_sort(ranks.begin(), ranks.end(), [&](int a, int b) {
    return colors_and_keys[2 * a + 1] < colors_and_keys[2 * b + 1];
  });
  detail::RankMap rank_map;
  rank_map.id = splitmix(splitmix(parent.rank_map().id + parent.collectives_made()) + color);
  rank_map.rank = static_cast<int>(std::find(ranks.begin(), ranks.end(), rank()) - ranks.begin());
  for (const int rank : ranks) rank_map.members.push_back(parent.rank_map().members[rank]);
  return Communicator(detail::Group::create(parent.job(), std::move(rank_map)));
} catch (const std::bad_alloc&) {
  detail::Group& parent = *Access::group(*this);
  parent.abort_with_current_exception(
      CallMaker(parent.rank_map(), options).barrier(Purpose::Split));
}

std::shared_ptr<void> Communicator::allocate_memory(std::size_t count, DType dtype, Device device,
                                                    const CallOptions& options) const {
  detail::Group& group = *Access::group(*this);
  if (count > PTRDIFF_MAX / size_of(dtype) / 2 / size()) {
    detail::refuse("no memory holds {} elements on each rank. Check the count.", count);
  }
  const detail::Connection& connection = group.connection();
  detail::require_device(device);
  if (!device.is_cpu() && !connection.device_path) {
    detail::fail(ErrorKind::Unavailable, "cannot allocate on {}: this rank has no GPU.",
                 to_string(device));
  }
  Call call = CallMaker(group.rank_map(), options).barrier(Purpose::Allocate);
  call.count = count;
  call.dtype = dtype;
  call.agrees_only = !device.is_cpu();
  const auto turn = group.take_turn(call);
  group.run(call);
  const std::size_t bytes = count * size_of(dtype);
  try {
    return device.is_cpu() ? connection.transport->allocate(bytes)
                           : connection.device_path->allocate(bytes, device);
  } catch (...) {
    group.abort_with_current_exception(call);  // The others must not wait for this rank.
  }
}

void Communicator::abort(const std::string& reason) const {
  detail::Group& group = *Access::group(*this);
  const int self = group.rank_map().members[rank()];
  group.abort(
      {ErrorKind::Aborted, fmt::format("rank {} aborted the job: {}", self, reason), {self}});
}

void Communicator::close(const CallOptions& options) const {
  detail::Group& group = *Access::group(*this);
  group.close(CallMaker(group.rank_map(), options).barrier(Purpose::Close), *this);
}

detail::GroupTraits detail::traits_of(const Communicator& group, Device device) {
  const Connection& connection = Access::group(group)->connection();
  if (device.is_cpu()) return {connection.sums_in_tree_order, connection.prefers_fused_updates};
  const DevicePath* path = connection.device_path.get();
  return {connection.sums_in_tree_order && (path == nullptr || path->sums_in_tree_order()), false};
}

}  // namespace tutti
