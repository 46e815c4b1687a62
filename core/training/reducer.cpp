#include <algorithm>
#include <map>
#include <utility>

#include <tutti/reducer.h>

#include "core/agreement/compare.h"
#include "core/base/fail.h"
#include "core/device/device.h"
#include "core/trace/span.h"
#include "core/training/compression.h"
#include "core/training/layout.h"
#include "core/training/tags.h"
#include "core/training/usage.h"
#include "core/training/virtual_mean.h"

namespace tutti {
namespace {

using detail::refuse;

/// Far more than any memory holds, and far from overflowing a sum of sizes.
constexpr std::size_t kMostElements = std::size_t{1} << 44;

struct Bucket {
  DType dtype = DType::Float32;
  std::size_t size = 0;
  std::size_t members = 0;
  std::size_t marked = 0;
  /// Of `size` elements of `dtype`.
  View data = {};
  std::shared_ptr<void> memory = {};
  std::function<void()> then = {};
  /// Last, so that it ends before the memory that it uses.
  Work work = {};
};

template <class T>
void allocate_as(Bucket& bucket, const Communicator& group, Device device,
                 const CallOptions& options) {
  const auto buffer = std::make_shared<Buffer<T>>(group.allocate<T>(bucket.size, device, options));
  bucket.data = *buffer;
  bucket.memory = buffer;
}

void allocate(Bucket& bucket, const Communicator& group, Device device,
              const CallOptions& options) {
  bucket.size = detail::padded_size(bucket.size, group.size());
  if (bucket.dtype == DType::Float16) allocate_as<float16>(bucket, group, device, options);
  if (bucket.dtype == DType::BFloat16) allocate_as<bfloat16>(bucket, group, device, options);
  if (bucket.dtype == DType::Float32) allocate_as<float>(bucket, group, device, options);
  if (bucket.dtype == DType::Float64) allocate_as<double>(bucket, group, device, options);
}

/// Checks the arguments, on this rank and against the others. Gives each gradient a name.
std::vector<std::string> agree(const Communicator& group, std::vector<GradientInfo>& gradients,
                               const ReducerOptions& options, CallSite site) {
  detail::check_compression(options.compression, options.comm_hook);
  std::vector<std::string> names;
  std::vector<std::string> lines;
  for (GradientInfo& gradient : gradients) {
    if (gradient.name.empty()) gradient.name = fmt::format("gradient {}", names.size());
    const std::string line =
        fmt::format("{} {}[{}]", gradient.name, to_string(gradient.dtype), gradient.count);
    if (!is_float(gradient.dtype)) refuse("cannot average {}: gradients are floats", line);
    if (gradient.count > kMostElements) refuse("{} is too large for any memory", line);
    if (options.compression && (gradient.dtype != DType::Float32 || !options.device.is_cpu())) {
      refuse("cannot compress {} on {}: that takes float32 on the CPU. Use a comm_hook.", line,
             to_string(options.device));
    }
    names.push_back(gradient.name);
    lines.push_back(line);
  }
  lines.push_back(
      fmt::format("bucket_bytes {}, find_unused_parameters {}, static_graph {}, virtual_ranks {}",
                  options.bucket_bytes, options.find_unused_parameters, options.static_graph,
                  options.virtual_ranks));
  detail::require_same_lines(group, lines, "the gradients to reduce",
                             "Every rank must declare the same gradients and options.",
                             {.site = site});
  return names;
}

/// The count for a `VirtualMean`.
int settle_virtual_ranks(const Communicator& group, const std::vector<GradientInfo>& gradients,
                         const ReducerOptions& options) {
  const int ranks = options.virtual_ranks;
  if (ranks == 0) {
    detail::forgo_virtual_ranks(group, "the GradientReducer has no virtual_ranks");
    return 0;
  }
  detail::check_virtual_ranks(ranks, group.size());
  const auto is_half = [](const GradientInfo& gradient) { return size_of(gradient.dtype) < 4; };
  if (!options.compression && !options.comm_hook && options.device.is_cpu() &&
      std::ranges::none_of(gradients, is_half)) {
    return ranks;
  }
  if (ranks == group.size()) return 0;
  refuse(
      "a GradientReducer has virtual ranks only for float32 and float64 on the CPU, without "
      "compression or a comm_hook");
}

}  // namespace

struct GradientReducer::State {
  Communicator group;
  ReducerOptions options;
  CallSite site;
  detail::GradientUsage usage;
  std::vector<GradientInfo> gradients;
  detail::VirtualMean mean;
  int turn = 0;
  /// In an earlier turn of this step.
  std::vector<bool> was_marked = std::vector<bool>(gradients.size());
  std::vector<Place> places = std::vector<Place>(gradients.size());
  std::vector<bool> marked = std::vector<bool>(gradients.size());
  /// The caller's memory to which `wait` copies each mean, if any.
  std::vector<View> copies = std::vector<View>(gradients.size());
  std::vector<Bucket> buckets = {};
  std::size_t started = 0;
  std::uint64_t first_tag = detail::reserve_tags(group, site);

  CallOptions call(std::size_t tag) const {
    return {.stream = options.stream, .tag = first_tag + tag, .site = site};
  }

  void check_index(std::size_t index) const {
    if (index >= gradients.size()) {
      refuse("there is no gradient {}: the reducer has {}", index, gradients.size());
    }
  }

  void check_unmarked(std::size_t index) const {
    check_index(index);
    if (marked[index]) {
      detail::fail(ErrorKind::InvalidState,
                   "{} was marked ready twice. Mark it once, after its last contribution, and call "
                   "wait() in every step.",
                   gradients[index].name);
    }
  }

  void lay_out() {
    std::map<DType, std::size_t> open;
    for (std::size_t index = gradients.size(); index-- > 0;) {
      const GradientInfo& gradient = gradients[index];
      const auto [entry, is_new] = open.try_emplace(gradient.dtype, buckets.size());
      if (is_new) buckets.push_back({.dtype = gradient.dtype});
      Bucket& bucket = buckets[entry->second];
      places[index] = {entry->second, detail::append_tensor(bucket.size, gradient.count)};
      ++bucket.members;
      if (bucket.size * size_of(bucket.dtype) >= options.bucket_bytes) open.erase(entry);
    }
    for (Bucket& bucket : buckets) allocate(bucket, group, options.device, call(0));
  }

  View gradient(std::size_t index) const {
    return buckets[places[index].bucket].data.slice(places[index].offset, gradients[index].count);
  }

  bool is_last_turn() const { return turn + 1 == mean.block().count; }

  /// Buckets start in index order, whatever the order of their gradients: all ranks agree on that.
  void start_next() {
    const detail::TraceSpan span("bucket", started);
    Bucket& bucket = buckets[started];
    if (!mean.is_plain()) mean.add(started, turn, bucket.data);
    if (options.comm_hook) {
      Exchange exchange = options.comm_hook({group, started, bucket.data, call(started)});
      bucket.then = std::move(exchange.then);
      bucket.work = std::move(exchange.work);
    } else if (is_last_turn()) {
      bucket.work = mean.start_all_reduce(started, bucket.data, call(started));
      bucket.then = [this, &bucket] { mean.finish(bucket.data); };
    }
    ++started;
  }

  void finish_buckets() {
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      if (!marked[index]) detail::zero(gradient(index), options.stream);
    }
    while (started < buckets.size()) start_next();
    for (Bucket& bucket : buckets) {
      bucket.work.wait();
      if (bucket.then) std::exchange(bucket.then, nullptr)();
      bucket.marked = 0;
    }
    started = 0;
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      const View own = std::exchange(copies[index], {});
      if (own.count() > 0 && is_last_turn()) detail::copy(gradient(index), own, options.stream);
    }
  }
};

GradientReducer::GradientReducer(const Communicator& group, std::vector<GradientInfo> gradients,
                                 ReducerOptions options, CallSite site) {
  detail::GradientUsage usage(agree(group, gradients, options, site),
                              options.find_unused_parameters, options.static_graph);
  if (options.compression && group.size() > 1) {
    options.comm_hook =
        detail::compression_hook(*options.compression, detail::host_compression_kernels());
  }
  detail::VirtualMean mean(settle_virtual_ranks(group, gradients, options), group, options.device,
                           detail::VirtualMean::host_kernels());
  state_ = std::make_unique<State>(State{group, std::move(options), site, std::move(usage),
                                         std::move(gradients), std::move(mean)});
  state_->lay_out();
}

GradientReducer::GradientReducer(GradientReducer&&) noexcept = default;
GradientReducer& GradientReducer::operator=(GradientReducer&&) noexcept = default;
GradientReducer::~GradientReducer() = default;

View GradientReducer::gradient(std::size_t index) const {
  state_->check_index(index);
  return state_->gradient(index);
}

void GradientReducer::mark_ready(std::size_t index) {
  State& state = *state_;
  state.check_unmarked(index);
  state.marked[index] = true;
  ++state.buckets[state.places[index].bucket].marked;
  while (state.started < state.buckets.size() &&
         state.buckets[state.started].marked == state.buckets[state.started].members) {
    state.start_next();
  }
}

void GradientReducer::mark_ready(std::size_t index, View own) {
  state_->check_unmarked(index);
  const View slot = state_->gradient(index);
  if (own.dtype() != slot.dtype() || own.count() != slot.count()) {
    refuse("{} was declared as {}[{}], but is marked ready as {}[{}]",
           state_->gradients[index].name, to_string(slot.dtype()), slot.count(),
           to_string(own.dtype()), own.count());
  }
  if (own.data() != slot.data()) {
    detail::copy(own, slot, state_->options.stream);
    state_->copies[index] = own;
  }
  mark_ready(index);
}

void GradientReducer::wait() {
  State& state = *state_;
  state.finish_buckets();
  for (std::size_t index = 0; index < state.marked.size(); ++index) {
    if (state.marked[index]) state.was_marked[index] = true;
    state.marked[index] = false;
  }
  state.turn = (state.turn + 1) % state.mean.block().count;
  if (state.turn > 0) return;
  state.usage.exchange(state.group,
                       std::exchange(state.was_marked, std::vector<bool>(state.gradients.size())),
                       state.call(state.buckets.size()));
}

void GradientReducer::stand_in() {
  State& state = *state_;
  if (state.turn > 0 || std::ranges::count(state.marked, true) > 0) {
    detail::fail(ErrorKind::InvalidState, "a step has begun: call wait() before stand_in()");
  }
  for (; !state.is_last_turn(); ++state.turn) state.finish_buckets();
  state.finish_buckets();
  state.turn = 0;
  state.usage.exchange(state.group, std::nullopt, state.call(state.buckets.size()));
}

bool GradientReducer::used(std::size_t index) const {
  state_->check_index(index);
  return state_->usage.used(index);
}

std::size_t GradientReducer::bucket_count() const { return state_->buckets.size(); }

View GradientReducer::bucket(std::size_t index) const {
  if (index >= bucket_count()) {
    refuse("there is no bucket {}: the reducer has {}", index, bucket_count());
  }
  return state_->buckets[index].data;
}

GradientReducer::Place GradientReducer::place(std::size_t index) const {
  state_->check_index(index);
  return state_->places[index];
}

}  // namespace tutti
