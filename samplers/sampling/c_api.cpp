// The sampler's C functions.

// This file defines the functions that those macros wrap.
#undef TUTTI_CALL_SITES

#include <memory>
#include <optional>
#include <vector>

#include <tutti/tutti_data.h>

#include "core/agreement/compare.h"
#include "core/agreement/share.h"
#include "core/c_api/boundary.h"
#include "samplers/sampling/pass.h"

using namespace tutti;
using namespace tutti::detail::c_api;

struct tutti_sampler {
  /// Shared with checkpoints, so that the two may be freed in any order.
  std::shared_ptr<DistributedSampler> sampler;
  std::size_t batch_size;
  std::optional<detail::EpochPass> pass = {};
  std::vector<std::size_t> batch = {};

  void advance() {
    if (sampler->steps_per_epoch(batch_size) == 0) {
      detail::fail(ErrorKind::InvalidState,
                   "an epoch of {} samples has no batch. Give the sampler at least one sample, or "
                   "with drop_last one for each rank.",
                   sampler->size());
    }
    // A state that was loaded or set ends the pass, and may itself stand at the end of an epoch.
    while (!pass || !pass->is_current() || pass->finish()) pass.emplace(*sampler, batch_size);
    pass->make(pass->next(), batch);
    pass->take();
    if (pass->finish()) pass.reset();
  }
};

tutti_status tutti_sampler_create(tutti_communicator* group, size_t size, size_t batch_size,
                                  const tutti_sampler_options* options, tutti_sampler** sampler) {
  return guarded_at_site([&](CallSite site) {
    required(sampler, "sampler") = nullptr;
    const Communicator& ranks = required(group, "group").group;
    const tutti_sampler_options given = read_options(options);
    detail::require_same_lines(ranks, {fmt::format("batches of {}", batch_size)}, "the sampler",
                               "Give all ranks the same batch size.",
                               detail::call_for("tutti_sampler_create", site));
    if (batch_size == 0) detail::refuse("the batch size must be at least 1");
    // A step is one batch here, so an elastic job must not get its default of virtual ranks.
    const SamplerOptions chosen{.shuffle = given.in_order == 0,
                                .seed = given.seed,
                                .drop_last = given.drop_last != 0,
                                .exact = given.exact != 0,
                                .constant_memory = given.constant_memory != 0,
                                .virtual_ranks = ranks.job().min_ranks > 0 ? ranks.size() : 0};
    *sampler = new tutti_sampler{std::make_shared<DistributedSampler>(ranks, size, chosen, site),
                                 batch_size};
  });
}

tutti_status tutti_sampler_next(tutti_sampler* sampler, const size_t** indices, size_t* count) {
  return guarded([&] {
    required(indices, "indices") = nullptr;
    required(count, "count") = 0;
    required(sampler, "sampler").advance();
    *indices = sampler->batch.data();
    *count = sampler->batch.size();
  });
}

size_t tutti_sampler_steps_per_epoch(const tutti_sampler* sampler) {
  return sampler != nullptr ? sampler->sampler->steps_per_epoch(sampler->batch_size) : 0;
}

tutti_status tutti_sampler_get_state(const tutti_sampler* sampler, tutti_sampler_state* state) {
  return guarded([&] {
    const SamplerState now = required(sampler, "sampler").sampler->state();
    required(state, "state") = {now.seed, now.epoch, now.cursor};
  });
}

tutti_status tutti_sampler_set_state(tutti_sampler* sampler, const tutti_sampler_state* state) {
  return guarded([&] {
    const tutti_sampler_state& given = required(state, "state");
    required(sampler, "sampler").sampler->set_state({given.seed, given.epoch, given.cursor});
  });
}

void tutti_sampler_free(tutti_sampler* sampler) { delete sampler; }

tutti_status tutti_checkpoint_add_sampler(tutti_checkpoint* checkpoint, const char* name,
                                          tutti_sampler* sampler) {
  return guarded([&] {
    const auto entries = [shared = required(sampler, "sampler").sampler] {
      return checkpoint_entries(*shared);
    };
    required(checkpoint, "checkpoint").contents.add_entries(&required(name, "name"), entries);
  });
}
