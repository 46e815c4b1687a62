/* The sampler from C, in the library tutti::data. <tutti/sampler.h> describes it, and
 * <tutti/tutti.h> how errors and options work. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <tutti/export.h>
#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Says which samples each rank takes, and in which order. */
typedef struct tutti_sampler tutti_sampler;

/** Options of tutti_sampler_create. */
typedef struct tutti_sampler_options {
  size_t struct_size;
  uint64_t seed;
  /** Not 0: the samples are not shuffled. */
  int in_order;
  /** Not 0: evens out the ranks by leaving out the last samples, and not by repeating the first. */
  int drop_last;
  /** Not 0: every sample exactly once. A rank that runs short gets an empty batch. */
  int exact;
  /** Not 0: shuffles without a table, for billions of samples. The order is then not PyTorch's. */
  int constant_memory;
} tutti_sampler_options;
#define TUTTI_SAMPLER_OPTIONS {sizeof(tutti_sampler_options), 0, 0, 0, 0, 0}

/** A place in the order of samples. It is the same on all ranks, and serves any number of them. */
typedef struct tutti_sampler_state {
  uint64_t seed;
  int64_t epoch;
  /** How many of this epoch's samples all ranks together have been handed. */
  size_t cursor;
} tutti_sampler_state;

/** Collective. Deals the indices below `size` to the ranks, `batch_size` to each in a step. */
TUTTI_API tutti_status tutti_sampler_create(tutti_communicator* group, size_t size,
                                            size_t batch_size, const tutti_sampler_options* options,
                                            tutti_sampler** sampler);
/** This rank's next batch, which is valid until the one after. An epoch's last batch may be short,
 * and handing it out begins the next epoch. */
TUTTI_API tutti_status tutti_sampler_next(tutti_sampler* sampler, const size_t** indices,
                                          size_t* count);
/** The same on every rank. For NULL it gives 0. */
TUTTI_API size_t tutti_sampler_steps_per_epoch(const tutti_sampler* sampler);
TUTTI_API tutti_status tutti_sampler_get_state(const tutti_sampler* sampler,
                                               tutti_sampler_state* state);
TUTTI_API tutti_status tutti_sampler_set_state(tutti_sampler* sampler,
                                               const tutti_sampler_state* state);
TUTTI_API void tutti_sampler_free(tutti_sampler* sampler);

/** Saves and loads the sampler's state with the checkpoint, as the tensors "name/...". */
TUTTI_API tutti_status tutti_checkpoint_add_sampler(tutti_checkpoint* checkpoint, const char* name,
                                                    tutti_sampler* sampler);

#ifdef TUTTI_CALL_SITES
#define tutti_sampler_create(group, ...) \
  tutti_sampler_create(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#endif

#ifdef __cplusplus
}
#endif
