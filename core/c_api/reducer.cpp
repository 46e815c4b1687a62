#include <utility>
#include <vector>

#include <tutti/reducer.h>

#include "core/c_api/boundary.h"
#include "core/device/device.h"

using namespace tutti;
using namespace tutti::detail::c_api;

struct tutti_reducer {
  GradientReducer reducer;
  void* stream;
  /// The caller's memory for each gradient, or null.
  std::vector<void*> bound;
  std::vector<bool> marked = std::vector<bool>(bound.size());

  View gradient(std::size_t index) const {
    const View slot = reducer.gradient(index);
    if (bound[index] == nullptr) return slot;
    return {bound[index], slot.count(), slot.dtype(), slot.device()};
  }

  void bind(std::size_t index, void* data) {
    const bool is_empty = reducer.gradient(index).count() == 0;
    if (!is_empty && data == nullptr) detail::refuse("`data` is NULL.");
    if (marked[index]) {
      detail::fail(ErrorKind::InvalidState,
                   "gradient {} is marked ready, so it cannot move. Bind it before you mark it, or "
                   "after the wait.",
                   index);
    }
    bound[index] = data;
  }

  void mark_ready(std::size_t index) {
    reducer.mark_ready(index, gradient(index));
    marked[index] = true;
  }

  void wait() {
    const std::vector<bool> was_marked = std::exchange(marked, std::vector<bool>(bound.size()));
    reducer.wait();
    // The reducer copies back only what it copied in, but all ranks must update with the same mean.
    for (std::size_t index = 0; index < bound.size(); ++index) {
      if (bound[index] == nullptr || was_marked[index]) continue;
      detail::copy(reducer.gradient(index), gradient(index), stream);
    }
  }
};

tutti_status tutti_reducer_create(tutti_communicator* group, const tutti_gradient_info* gradients,
                                  size_t count, const tutti_reducer_options* options,
                                  tutti_reducer** reducer) {
  return guarded_at_site([&](CallSite site) {
    required(reducer, "reducer") = nullptr;
    const Communicator& ranks = required(group, "group").group;
    if (count > 0) required(gradients, "gradients");
    std::vector<GradientInfo> list;
    for (const tutti_gradient_info& info : std::span(gradients, count)) {
      list.push_back({info.name != nullptr ? info.name : "", info.count, to_dtype(info.dtype)});
    }
    const tutti_reducer_options given = read_options(options);
    ReducerOptions chosen{.find_unused_parameters = given.require_all == 0,
                          .static_graph = given.static_graph != 0,
                          .device = to_device(ranks, given.on_gpu),
                          .stream = given.stream};
    if (given.bucket_bytes != 0) chosen.bucket_bytes = given.bucket_bytes;
    if (given.compress != 0) chosen.compression = to_dtype(given.compression);
    *reducer = new tutti_reducer{
        {ranks, std::move(list), chosen, site}, given.stream, std::vector<void*>(count)};
  });
}

tutti_status tutti_reducer_bind(tutti_reducer* reducer, size_t index, void* data) {
  return guarded([&] { required(reducer, "reducer").bind(index, data); });
}

tutti_status tutti_reducer_gradient(tutti_reducer* reducer, size_t index, void** data) {
  return guarded(
      [&] { required(data, "data") = required(reducer, "reducer").gradient(index).data(); });
}

tutti_status tutti_reducer_mark_ready(tutti_reducer* reducer, size_t index) {
  return guarded([&] { required(reducer, "reducer").mark_ready(index); });
}

tutti_status tutti_reducer_wait(tutti_reducer* reducer) {
  return guarded([&] { required(reducer, "reducer").wait(); });
}

tutti_status tutti_reducer_used(tutti_reducer* reducer, size_t index, int* used) {
  return guarded(
      [&] { required(used, "used") = required(reducer, "reducer").reducer.used(index) ? 1 : 0; });
}

void tutti_reducer_free(tutti_reducer* reducer) { delete reducer; }
