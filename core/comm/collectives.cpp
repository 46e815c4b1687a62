// The calls that move data: each is checked, and then run or queued.
#include <atomic>
#include <new>

#include <tutti/comm.h>

#include "core/base/fail.h"
#include "core/comm/arguments.h"
#include "core/comm/fused_update.h"
#include "core/comm/group.h"
#include "core/comm/write_observer.h"

namespace tutti {
namespace {

using detail::Access;
using detail::Call;
using detail::Pending;

detail::CallMaker make(const Communicator& group, const CallOptions& options) {
  return {Access::group(group)->rank_map(), options};
}

std::atomic<detail::WriteObserver> write_observer = nullptr;

void announce_write(const Communicator& group, const Call& call) {
  const detail::WriteObserver observer = write_observer.load(std::memory_order_relaxed);
  if (observer == nullptr) return;
  const bool only_sends = call.root == group.rank() ? call.kind == CollectiveKind::Broadcast
                                                    : call.kind == CollectiveKind::Reduce;
  if (!only_sends) observer(call.output);
}

void run(const Communicator& group, const Call& call) {
  announce_write(group, call);
  Access::group(group)->run(call);
}

/// It keeps the counts, or the `text` to gather, so that the caller need keep only its buffers.
std::unique_ptr<Pending> make_pending(const Call& call, std::string text) {
  auto pending = std::make_unique<Pending>(call);
  if (call.strings != nullptr) {
    pending->text = std::move(text);
    pending->call.input = pending->text;
  } else if (call.is_uneven()) {
    std::vector<std::size_t>& counts = pending->counts;
    counts.assign(call.input_counts.begin(), call.input_counts.end());
    counts.insert(counts.end(), call.output_counts.begin(), call.output_counts.end());
    pending->call.input_counts = std::span(counts).first(call.input_counts.size());
    pending->call.output_counts = std::span(counts).last(call.output_counts.size());
  }
  return pending;
}

Work start(const Communicator& group, const Call& call, std::string text = {}) try {
  announce_write(group, call);
  std::unique_ptr<Pending> pending = make_pending(call, std::move(text));
  pending->group = Access::group(group);
  pending->exceptions_at_birth = std::uncaught_exceptions();
  pending->group->start(*pending);
  return Access::work(std::move(pending));
} catch (const std::bad_alloc&) {
  Access::group(group)->abort_with_current_exception(call);
}

}  // namespace

void detail::set_write_observer(WriteObserver observer) {
  write_observer.store(observer, std::memory_order_relaxed);
}

void Communicator::all_reduce(View data, Op op, const CallOptions& options) const {
  run(*this, make(*this, options).all_reduce(data, op));
}

Work Communicator::all_reduce_async(View data, Op op, const CallOptions& options) const {
  return start(*this, make(*this, options).all_reduce(data, op));
}

void Communicator::reduce(View data, int root, Op op, const CallOptions& options) const {
  run(*this, make(*this, options).reduce(data, root, op));
}

Work Communicator::reduce_async(View data, int root, Op op, const CallOptions& options) const {
  return start(*this, make(*this, options).reduce(data, root, op));
}

void Communicator::broadcast(View data, int root, const CallOptions& options) const {
  run(*this, make(*this, options).broadcast(data, root));
}

Work Communicator::broadcast_async(View data, int root, const CallOptions& options) const {
  return start(*this, make(*this, options).broadcast(data, root));
}

void Communicator::all_gather(ConstView input, View output, const CallOptions& options) const {
  run(*this, make(*this, options).all_gather(input, output));
}

Work Communicator::all_gather_async(ConstView input, View output,
                                    const CallOptions& options) const {
  return start(*this, make(*this, options).all_gather(input, output));
}

void Communicator::all_gather_uneven(ConstView input, View output, Counts counts,
                                     const CallOptions& options) const {
  run(*this, make(*this, options).all_gather_uneven(input, output, counts));
}

Work Communicator::all_gather_uneven_async(ConstView input, View output, Counts counts,
                                           const CallOptions& options) const {
  return start(*this, make(*this, options).all_gather_uneven(input, output, counts));
}

void Communicator::gather(ConstView input, View output, int root,
                          const CallOptions& options) const {
  run(*this, make(*this, options).gather(input, output, root));
}

Work Communicator::gather_async(ConstView input, View output, int root,
                                const CallOptions& options) const {
  return start(*this, make(*this, options).gather(input, output, root));
}

void Communicator::scatter(ConstView input, View output, int root,
                           const CallOptions& options) const {
  run(*this, make(*this, options).scatter(input, output, root));
}

Work Communicator::scatter_async(ConstView input, View output, int root,
                                 const CallOptions& options) const {
  return start(*this, make(*this, options).scatter(input, output, root));
}

void Communicator::reduce_scatter(ConstView input, View output, Op op,
                                  const CallOptions& options) const {
  run(*this, make(*this, options).reduce_scatter(input, output, op));
}

Work Communicator::reduce_scatter_async(ConstView input, View output, Op op,
                                        const CallOptions& options) const {
  return start(*this, make(*this, options).reduce_scatter(input, output, op));
}

void Communicator::all_to_all(ConstView input, View output, const CallOptions& options) const {
  run(*this, make(*this, options).all_to_all(input, output));
}

Work Communicator::all_to_all_async(ConstView input, View output,
                                    const CallOptions& options) const {
  return start(*this, make(*this, options).all_to_all(input, output));
}

void Communicator::all_to_all_uneven(ConstView input, Counts input_counts, View output,
                                     Counts output_counts, const CallOptions& options) const {
  run(*this, make(*this, options).all_to_all_uneven(input, input_counts, output, output_counts));
}

Work Communicator::all_to_all_uneven_async(ConstView input, Counts input_counts, View output,
                                           Counts output_counts, const CallOptions& options) const {
  return start(*this,
               make(*this, options).all_to_all_uneven(input, input_counts, output, output_counts));
}

void Communicator::barrier(const CallOptions& options) const {
  run(*this, make(*this, options).barrier());
}

Work Communicator::barrier_async(const CallOptions& options) const {
  return start(*this, make(*this, options).barrier());
}

void Communicator::send(ConstView data, int to, const CallOptions& options) const {
  run(*this, make(*this, options).send(data, to));
}

Work Communicator::send_async(ConstView data, int to, const CallOptions& options) const {
  return start(*this, make(*this, options).send(data, to));
}

void Communicator::receive(View data, int from, const CallOptions& options) const {
  run(*this, make(*this, options).receive(data, from));
}

Work Communicator::receive_async(View data, int from, const CallOptions& options) const {
  return start(*this, make(*this, options).receive(data, from));
}

int Communicator::receive_any(View data, const CallOptions& options) const {
  int sender = 0;
  run(*this, make(*this, options).receive_any(data, sender));
  return sender;
}

Work Communicator::receive_any_async(View data, int& sender, const CallOptions& options) const {
  return start(*this, make(*this, options).receive_any(data, sender));
}

std::vector<std::string> Communicator::all_gather_strings(const std::string& text,
                                                          const CallOptions& options) const {
  std::vector<std::string> output;
  run(*this, make(*this, options).all_gather_strings(text, output));
  return output;
}

Work Communicator::all_gather_strings_async(std::string text, std::vector<std::string>& output,
                                            const CallOptions& options) const {
  const Call call = make(*this, options).all_gather_strings(text, output);
  return start(*this, call, std::move(text));
}

void detail::reduce_update_gather(const Communicator& group, View gradients, View weights, Op op,
                                  const UpdateTile& update, const CallOptions& options) {
  if (weights.as<float>().size() != gradients.as<float>().size()) {
    refuse("{} gradients do not fit {} weights.", gradients.count(), weights.count());
  }
  const std::size_t block = gradients.count() / group.size();
  const std::size_t first = block * group.rank();
  const View mine = gradients.slice(first, block);
  Update fused{weights, update};
  Call call = make(group, options).reduce_scatter(gradients, mine, op);
  call.purpose = Purpose::Update;
  call.update = &fused;
  run(group, call);
  if (fused.is_done) return;
  update(first, mine.as<float>());
  group.all_gather(weights.slice(first, block), weights, options);
}

}  // namespace tutti
