#include <algorithm>

#include <tutti/sampler.h>

#include "core/agreement/compare.h"
#include "core/agreement/share.h"
#include "core/base/fail.h"
#include "samplers/sampling/pass.h"

namespace tutti {

using namespace detail;

namespace {

/// Leaves room to pad without overflow.
constexpr std::size_t kLargestSize = std::size_t{1} << 62;

std::shared_ptr<Sampling> plan(int rank, int world_size, std::size_t size,
                               const SamplerOptions& options) {
  if (rank < 0 || rank >= world_size) refuse("there is no rank {} of {}", rank, world_size);
  if (options.exact && options.drop_last) {
    refuse("an exact sampler leaves out no sample, so it cannot have drop_last");
  }
  if (options.virtual_ranks != 0) check_virtual_ranks(options.virtual_ranks, world_size);
  auto sampling =
      std::make_shared<Sampling>(Sampling{size,
                                          options,
                                          rank,
                                          world_size,
                                          {.seed = options.seed},
                                          std::make_shared<int>(options.virtual_ranks)});
  if (size > kLargestSize) refuse("a sampler takes at most 2^62 samples, not {}", size);
  if (sampling->order() == Order::Shuffled && size > kLargestTable) {
    refuse("{} samples are too many to shuffle with a table. Set constant_memory.", size);
  }
  return sampling;
}

void require_valid(const Sampling& sampling, std::int64_t epoch, std::size_t cursor) {
  if (epoch < 0 || epoch > static_cast<std::int64_t>(kLargestSize) || cursor > sampling.size) {
    refuse("a sampler of {} samples has no epoch {} with cursor {}", sampling.size, epoch, cursor);
  }
}

/// An int64 scalar: PyTorch's unsigned types are too recent to rely on.
CheckpointEntry number(const char* name, std::int64_t value, std::function<void(std::int64_t)> set,
                       std::function<void(std::int64_t)> check) {
  const auto on_scalar = [](std::function<void(std::int64_t)> function) {
    return [function = std::move(function)](ConstView stored) {
      if (function) function(stored.as<std::int64_t>().front());
    };
  };
  return {.info = {name, DType::Int64},
          .get = [value](View out) { std::ranges::fill(out.as<std::int64_t>(), value); },
          .set = on_scalar(std::move(set)),
          .check = on_scalar(std::move(check))};
}

}  // namespace

DistributedSampler::DistributedSampler(const Communicator& world, std::size_t size,
                                       const SamplerOptions& options, CallSite site) {
  const std::string settings = fmt::format(
      "size {}, seed {}{}{}{}{}{}", size, options.seed, options.shuffle ? "" : ", no shuffle",
      options.drop_last ? ", drop_last" : "", options.exact ? ", exact" : "",
      options.constant_memory ? ", constant_memory" : "",
      options.virtual_ranks == 0 ? "" : fmt::format(", {} virtual ranks", options.virtual_ranks));
  require_same_lines(world, {settings}, "the sampler",
                     "Give all ranks the same data and seed: the sampler deals each its own share.",
                     call_for("DistributedSampler", site));
  sampling_ = plan(world.rank(), world.size(), size, options);
  if (options.virtual_ranks == 0 && !options.exact)
    sampling_->virtual_ranks = default_virtual_ranks(world);
}

DistributedSampler::DistributedSampler(int rank, int world_size, std::size_t size,
                                       const SamplerOptions& options)
    : sampling_(plan(rank, world_size, size, options)) {}

Batches<IndexBatch> DistributedSampler::batches(std::size_t batch_size) {
  struct Loop {
    EpochPass pass;
    std::vector<std::size_t> storage = {};
    IndexBatch batch = {};
  };
  return Batches<IndexBatch>(
      [loop = std::make_shared<Loop>(Loop{{*this, batch_size}})]() -> const IndexBatch* {
        if (loop->pass.finish()) return nullptr;
        loop->batch = loop->pass.make(loop->pass.next(), loop->storage);
        loop->pass.take();
        return &loop->batch;
      });
}

std::size_t DistributedSampler::size() const { return sampling_->size; }

std::size_t DistributedSampler::steps_per_epoch(std::size_t batch_size) const {
  return sampling_->steps_from(0, batch_size);
}

SamplerState DistributedSampler::state() const { return sampling_->state; }

void DistributedSampler::set_state(const SamplerState& state) {
  require_valid(*sampling_, state.epoch, state.cursor);
  sampling_->state = state;
  ++sampling_->generation;
}

std::vector<CheckpointEntry> checkpoint_entries(DistributedSampler& sampler) {
  Sampling* sampling = sampler.sampling_.get();
  const auto setter = [sampling](auto field) {
    return [sampling, field](std::int64_t value) {
      sampling->state.*field = value;
      ++sampling->generation;
    };
  };
  const auto same_size = [sampling](std::int64_t size) {
    if (static_cast<std::size_t>(size) == sampling->size) return;
    fail(
        ErrorKind::Mismatch,
        "the checkpoint was made on {} samples, but this data set has {}. Resume on the same data.",
        size, sampling->size);
  };
  const auto same_order = [sampling](std::int64_t order) {
    if (static_cast<Order>(order) == sampling->order()) return;
    fail(ErrorKind::Mismatch,
         "the checkpoint's samples are in another order. Set shuffle and constant_memory as they "
         "were.");
  };
  const SamplerState& state = sampling->state;
  return {number("size", sampling->size, {}, same_size),
          number("order", static_cast<std::int64_t>(sampling->order()), {}, same_order),
          number("seed", state.seed, setter(&SamplerState::seed), {}),
          number("epoch", state.epoch, setter(&SamplerState::epoch),
                 [sampling](std::int64_t epoch) { require_valid(*sampling, epoch, 0); }),
          number("cursor", state.cursor, setter(&SamplerState::cursor),
                 [sampling](std::int64_t cursor) { require_valid(*sampling, 0, cursor); })};
}

}  // namespace tutti
