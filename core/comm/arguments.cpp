#include "core/comm/arguments.h"

#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

template <class... Args>
[[noreturn]] void refuse_call(const Call& call, fmt::format_string<Args...> format,
                              Args&&... args) {
  refuse("{}\n  {}", fmt::format(format, std::forward<Args>(args)...), describe(call));
}

void check_view(const Call& call, ConstView view) {
  if (view.dtype() > DType::Bool) refuse_call(call, "the element type is not a DType.");
  if (view.count() > PTRDIFF_MAX / sizeof(double)) {
    refuse_call(call, "no memory holds {} elements. Check the count.", view.count());
  }
  if (view.data() == nullptr && view.count() != 0) {
    refuse_call(call, "the data of {} elements is a null pointer.", view.count());
  }
}

void check_op(const Call& call) {
  if (call.op > Op::Xor) refuse_call(call, "the operation is not an Op.");
  if (call.op == Op::Mean && !is_float(call.dtype)) {
    refuse_call(call, "the mean of {} would be rounded. Use Op::Sum and divide, or use floats.",
                to_string(call.dtype));
  }
  if (call.op >= Op::And && is_float(call.dtype)) {
    refuse_call(call, "\"{}\" works on bits. Use an integer type or bool.", to_string(call.op));
  }
}

void check_length(const Call& call, const char* role, ConstView view, std::size_t expected) {
  if (view.count() == expected) return;
  refuse_call(call, "the {} has {} elements, but needs {}.", role, view.count(), expected);
}

/// `part` may lie in `whole` only as the block that starts at element `first`.
void check_overlap(const Call& call, ConstView part, ConstView whole,
                   std::optional<std::size_t> first) {
  const auto start = [](ConstView view) { return reinterpret_cast<std::uintptr_t>(view.data()); };
  if (part.count() == 0 || whole.count() == 0 || start(part) >= start(whole) + whole.size_bytes() ||
      start(whole) >= start(part) + part.size_bytes()) {
    return;
  }
  if (first && start(part) == start(whole) + *first * size_of(whole.dtype())) return;
  refuse_call(call, "input and output overlap. Use separate buffers{}.",
              first ? ", or exactly this rank's block" : "");
}

void check_selection(const Call& receive) {
  if (!receive.selects() || receive.is_on_cpu()) return;
  refuse_call(receive, "only CPU memory can select a message by its tag. Receive in order.");
}

/// Stands for the buffer that a rank does not have in a call.
View nothing_like(ConstView view) { return {nullptr, 0, view.dtype(), view.device()}; }

}  // namespace

Call CallMaker::make(const Collective& collective, std::size_t count, Purpose purpose) const {
  Call call{collective, purpose, collective.input.dtype(), count, options_};
  call.is_lossy = options_.lossy && call.reduces() && is_half(call.dtype) &&
                  (call.op == Op::Sum || call.op == Op::Mean);
  check_view(call, call.input);
  check_view(call, call.output);
  if (call.input.dtype() != call.output.dtype() || call.input.device() != call.output.device()) {
    refuse_call(call, "the input is {} on {}, the output {} on {}. Make them alike.",
                to_string(call.dtype), to_string(call.input.device()),
                to_string(call.output.dtype()), to_string(call.output.device()));
  }
  if (call.root < 0 || call.root >= size_) {
    refuse_call(call, "there is no rank {}: the group has ranks 0 to {}.", call.root, size_ - 1);
  }
  if (options_.timeout && !(options_.timeout->count() > 0)) {
    refuse_call(call, "the timeout must be above 0 seconds.");
  }
  check_op(call);
  return call;
}

void CallMaker::check_counts(const Call& call, Counts counts, ConstView buffer) const {
  if (std::ssize(counts) != size_) {
    refuse_call(call, "{} counts were given. Give one for each of the {} ranks.", counts.size(),
                size_);
  }
  std::size_t total = 0;
  for (const std::size_t count : counts) {
    if (__builtin_add_overflow(total, count, &total)) total = SIZE_MAX;
  }
  if (total != buffer.count()) {
    refuse_call(call, "the counts add up to {}, but their buffer has {} elements.", total,
                buffer.count());
  }
}

Call CallMaker::all_reduce(View data, Op op) const {
  return make({CollectiveKind::AllReduce, data, data, op}, data.count());
}

Call CallMaker::reduce(View data, int root, Op op) const {
  return make({CollectiveKind::Reduce, data, data, op, root}, data.count());
}

Call CallMaker::broadcast(View data, int root) const {
  return make({CollectiveKind::Broadcast, data, data, Op::Sum, root}, data.count());
}

Call CallMaker::all_gather(ConstView input, View output) const {
  const Call call = make({CollectiveKind::AllGather, input, output}, input.count());
  check_length(call, "output", output, input.count() * size_);
  check_overlap(call, input, output, input.count() * rank_);
  return call;
}

Call CallMaker::all_gather_uneven(ConstView input, View output, Counts counts) const {
  const Call call =
      make({CollectiveKind::AllGatherUneven, input, output, Op::Sum, 0, {}, counts}, 0);
  check_counts(call, counts, output);
  check_length(call, "input", input, counts[rank_]);
  check_overlap(call, input, output,
                std::accumulate(counts.begin(), counts.begin() + rank_, std::size_t{0}));
  return call;
}

Call CallMaker::all_gather_strings(const std::string& text,
                                   std::vector<std::string>& output) const {
  Call call =
      make({CollectiveKind::AllGatherUneven, text, nothing_like(text)}, 0, Purpose::Strings);
  call.strings = &output;
  return call;
}

Call CallMaker::gather(ConstView input, View output, int root) const {
  if (rank_ != root) output = nothing_like(input);
  const Call call = make({CollectiveKind::Gather, input, output, Op::Sum, root}, input.count());
  if (rank_ == root) check_length(call, "output", output, input.count() * size_);
  check_overlap(call, input, output, input.count() * rank_);
  return call;
}

Call CallMaker::scatter(ConstView input, View output, int root) const {
  if (rank_ != root) input = nothing_like(output);
  const Call call = make({CollectiveKind::Scatter, input, output, Op::Sum, root}, output.count());
  if (rank_ == root) check_length(call, "input", input, output.count() * size_);
  check_overlap(call, output, input, output.count() * rank_);
  return call;
}

Call CallMaker::reduce_scatter(ConstView input, View output, Op op) const {
  const Call call = make({CollectiveKind::ReduceScatter, input, output, op}, output.count());
  check_length(call, "input", input, output.count() * size_);
  check_overlap(call, output, input, output.count() * rank_);
  return call;
}

Call CallMaker::all_to_all(ConstView input, View output) const {
  const Call call = make({CollectiveKind::AllToAll, input, output}, input.count());
  check_length(call, "output", output, input.count());
  if (input.count() % size_ != 0) {
    refuse_call(call, "{} elements do not make {} equal blocks. Use all_to_all_uneven.",
                input.count(), size_);
  }
  check_overlap(call, input, output, std::nullopt);
  return call;
}

Call CallMaker::all_to_all_uneven(ConstView input, Counts input_counts, View output,
                                  Counts output_counts) const {
  const Call call = make(
      {CollectiveKind::AllToAllUneven, input, output, Op::Sum, 0, input_counts, output_counts}, 0);
  check_counts(call, input_counts, input);
  check_counts(call, output_counts, output);
  if (input_counts[rank_] != output_counts[rank_]) {
    refuse_call(call, "this rank sends itself {} elements, but expects {}.", input_counts[rank_],
                output_counts[rank_]);
  }
  check_overlap(call, input, output, std::nullopt);
  return call;
}

Call CallMaker::barrier(Purpose purpose) const {
  return make({CollectiveKind::Barrier}, 0, purpose);
}

Call CallMaker::send(ConstView data, int to) const {
  return make({.input = data, .output = nothing_like(data), .root = to}, data.count(),
              Purpose::Send);
}

Call CallMaker::receive(View data, int from) const {
  const Call call = make({.input = nothing_like(data), .output = data, .root = from}, data.count(),
                         Purpose::Receive);
  check_selection(call);
  return call;
}

Call CallMaker::receive_any(View data, int& sender) const {
  Call call = make({.input = nothing_like(data), .output = data}, data.count(), Purpose::Receive);
  call.root = kAnyRank;
  call.sender = &sender;
  call.options.select_by_tag = true;
  check_selection(call);
  return call;
}

}  // namespace tutti::detail
