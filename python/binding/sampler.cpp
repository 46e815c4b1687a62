#include <nanobind/stl/tuple.h>

#include <optional>
#include <tuple>

#include <tutti/sampler.h>

#include "python/binding/binding.h"

namespace tutti::python {
namespace {

/// One loop over `DistributedSampler::batches`.
struct Loop {
  Batches<IndexBatch> batches;
  std::optional<Batches<IndexBatch>::Iterator> place = {};

  /// The indices as 64-bit integers, or None at the end.
  nb::object next() {
    place = place ? ++*place : batches.begin();
    if (*place == batches.end()) return nb::none();
    const std::span<const std::size_t> indices = (**place).indices;
    return nb::bytearray(indices.data(), indices.size_bytes());
  }
};

}  // namespace

void bind_sampler(nb::module_& module) {
  nb::class_<Loop>(module, "Loop").def("next", &Loop::next);
  nb::class_<DistributedSampler>(module, "Sampler")
      .def(
          "__init__",
          [](DistributedSampler* sampler, const Communicator& world, std::size_t size, bool shuffle,
             std::uint64_t seed, bool drop_last, bool exact, bool constant_memory,
             const CallOptions& call) {
            // Python gets no virtual ranks, which an elastic job would otherwise have.
            const int virtual_ranks = world.job().min_ranks > 0 && !exact ? world.size() : 0;
            const SamplerOptions options{shuffle,         seed,         drop_last, exact,
                                         constant_memory, virtual_ranks};
            without_gil([&] { new (sampler) DistributedSampler(world, size, options, call.site); });
          })
      .def(
          "batches",
          [](DistributedSampler& sampler, std::size_t size) { return Loop{sampler.batches(size)}; },
          nb::keep_alive<0, 1>())
      .def("steps_per_epoch", &DistributedSampler::steps_per_epoch)
      .def("state",
           [](const DistributedSampler& sampler) {
             const SamplerState state = sampler.state();
             return std::tuple(state.seed, state.epoch, state.cursor);
           })
      .def("set_state", [](DistributedSampler& sampler, std::uint64_t seed, std::int64_t epoch,
                           std::size_t cursor) { sampler.set_state({seed, epoch, cursor}); });
}

}  // namespace tutti::python
