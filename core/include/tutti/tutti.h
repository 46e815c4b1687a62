/* Tutti from C, and from any language that can call C. <tutti/comm.h> describes each call.
 *
 * No exception leaves these functions. One that fails returns its status, sets the handle that it
 * would have made to NULL, and leaves its message for tutti_last_error.
 *
 * Start each struct of options from its macro, such as TUTTI_INIT_OPTIONS, which sets
 * `struct_size`. A field left at zero takes its default, and so does every field where the pointer
 * to the options is NULL. Fields are only ever appended. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <tutti/export.h>

#ifdef __cplusplus
extern "C" {
#endif

/** TUTTI_OK, or the kind of the failure, as in <tutti/error.h>. */
typedef enum tutti_status {
  TUTTI_OK,
  TUTTI_ERROR_INVALID_ARGUMENT,
  TUTTI_ERROR_INVALID_STATE,
  TUTTI_ERROR_STARTUP,
  TUTTI_ERROR_MISMATCH,
  TUTTI_ERROR_RANK_LOST,
  TUTTI_ERROR_TIMEOUT,
  TUTTI_ERROR_ABORTED,
  TUTTI_ERROR_UNAVAILABLE,
  TUTTI_ERROR_IO,
  TUTTI_ERROR_BAD_DATA,
  TUTTI_ERROR_SYSTEM
} tutti_status;

/** The type of the elements: a constant from TUTTI_FLOAT16 to TUTTI_BOOL. */
typedef int tutti_dtype;
enum {
  TUTTI_FLOAT16,
  TUTTI_BFLOAT16,
  TUTTI_FLOAT32,
  TUTTI_FLOAT64,
  TUTTI_INT8,
  TUTTI_UINT8,
  TUTTI_INT32,
  TUTTI_UINT32,
  TUTTI_INT64,
  TUTTI_UINT64,
  TUTTI_BOOL
};

/** How a reduction combines values: a constant from TUTTI_SUM to TUTTI_XOR. */
typedef int tutti_op;
enum { TUTTI_SUM, TUTTI_MEAN, TUTTI_MIN, TUTTI_MAX, TUTTI_PRODUCT, TUTTI_AND, TUTTI_OR, TUTTI_XOR };

/** A group of ranks. */
typedef struct tutti_communicator tutti_communicator;
/** A call in flight. */
typedef struct tutti_work tutti_work;
/** Memory from tutti_allocate. */
typedef struct tutti_buffer tutti_buffer;
/** Averages gradients, as in <tutti/reducer.h>. In each step: write every gradient, mark it ready,
 * and wait. */
typedef struct tutti_reducer tutti_reducer;
/** Tensors that are saved and loaded together, as in <tutti/checkpoint.h>. All ranks add the same
 * tensors, and rank 0's values are saved. */
typedef struct tutti_checkpoint tutti_checkpoint;

/** The version of the library that is linked, such as "0.1.0". */
TUTTI_API const char* tutti_version(void);

/** The message of this thread's last failure. It is valid until the next. */
TUTTI_API const char* tutti_last_error(void);
/** The ranks at fault in that failure; `count` gets their number. */
TUTTI_API const int* tutti_last_error_ranks(size_t* count);

/** Options of tutti_init. <tutti/options.h> describes them. */
typedef struct tutti_init_options {
  size_t struct_size;
  const char* backend;
  double timeout_seconds;
  double heartbeat_timeout_seconds;
  int reproducible;
  /** `rank` counts only where `size` is above 0. */
  int rank;
  int size;
  int master_port;
  const char* master_address;
  const char* token;
  const char* network_interface;
  /** "FIRST-LAST": the only TCP ports, beside the master port, on which ranks listen. */
  const char* ports;
  /** Above 0: on. Below 0: off, whatever TUTTI_ENCRYPT says. */
  int encrypt;
  /** Above 0, the job is elastic. It has 64 bits so as not to lie in the older struct's padding. */
  int64_t min_ranks;
  /** Starts the job through the program's own channel, and needs `rank` and `size`. It puts each
   * rank's `mine`, of the same `bytes` on all, into `all` in rank order, and gives 0 for success.
   * tutti_init calls it several times. */
  int (*all_gather)(void* context, const void* mine, void* all, size_t bytes);
  void* all_gather_context;
} tutti_init_options;
#define TUTTI_INIT_OPTIONS \
  {sizeof(tutti_init_options), NULL, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL}

/** Options of one call. <tutti/options.h> describes them. */
typedef struct tutti_call_options {
  size_t struct_size;
  /** Not NULL: the call waits for no peer, and puts its handle here. */
  tutti_work** work;
  /** Not 0: the buffers are on this rank's GPU, and are ordered against the cudaStream_t. */
  int on_gpu;
  void* stream;
  uint64_t tag;
  double timeout_seconds;
  /** The call site for error messages. `file` must live as long as the program. NULL: the place of
   * the call itself, as tutti_call_site has it. */
  const char* file;
  int line;
  /** This and the next two are on if they are not 0. They have 64 bits so as to stay out of the
   * padding above. */
  int64_t select_by_tag;
  int64_t background;
  int64_t lossy;
} tutti_call_options;
#define TUTTI_CALL_OPTIONS \
  {sizeof(tutti_call_options), NULL, 0, NULL, 0, 0, __FILE__, __LINE__, 0, 0, 0}

/** Joins the ranks that the launcher started. With no launcher, this process is the only rank. */
TUTTI_API tutti_status tutti_init(const tutti_init_options* options, tutti_communicator** world);
/** Collective. Ranks of equal `color` form a group, ordered by `key` and then by rank. */
TUTTI_API tutti_status tutti_split(tutti_communicator* group, int color, int key,
                                   tutti_communicator** part);
/** Collective, for the world of an elastic job. Gives the world of the next generation. The handle
 * `world` must still be freed. */
TUTTI_API tutti_status tutti_regroup(tutti_communicator* world, tutti_communicator** next);
/** 1 if processes wait for tutti_regroup to take them in. Otherwise 0, also for NULL. */
TUTTI_API int tutti_has_newcomers(const tutti_communicator* world);
/** Fails the whole job with `reason`. */
TUTTI_API tutti_status tutti_abort(tutti_communicator* group, const char* reason);
/** Collective. Finishes pending work, and checks that no message is lost. The handle must still be
 * freed. */
TUTTI_API tutti_status tutti_close(tutti_communicator* group);
/** Each of the _free functions also takes NULL. */
TUTTI_API void tutti_communicator_free(tutti_communicator* group);

/* For NULL these give -1, or NULL. */
TUTTI_API int tutti_rank(const tutti_communicator* group);
TUTTI_API int tutti_size(const tutti_communicator* group);
TUTTI_API int tutti_local_rank(const tutti_communicator* group);
TUTTI_API int tutti_local_size(const tutti_communicator* group);
/** The index of this rank's GPU, or -1. */
TUTTI_API int tutti_gpu(const tutti_communicator* group);
TUTTI_API const char* tutti_backend(const tutti_communicator* group);

/* Counts are in elements. `block` is the count of one rank's share, and each list of counts has an
 * entry for every rank. */
TUTTI_API tutti_status tutti_all_reduce(tutti_communicator* group, void* data, size_t count,
                                        tutti_dtype dtype, tutti_op op,
                                        const tutti_call_options* options);
TUTTI_API tutti_status tutti_reduce(tutti_communicator* group, void* data, size_t count,
                                    tutti_dtype dtype, int root, tutti_op op,
                                    const tutti_call_options* options);
TUTTI_API tutti_status tutti_broadcast(tutti_communicator* group, void* data, size_t count,
                                       tutti_dtype dtype, int root,
                                       const tutti_call_options* options);
TUTTI_API tutti_status tutti_all_gather(tutti_communicator* group, const void* input, void* output,
                                        size_t block, tutti_dtype dtype,
                                        const tutti_call_options* options);
TUTTI_API tutti_status tutti_all_gather_uneven(tutti_communicator* group, const void* input,
                                               void* output, const size_t* counts,
                                               tutti_dtype dtype,
                                               const tutti_call_options* options);
TUTTI_API tutti_status tutti_gather(tutti_communicator* group, const void* input, void* output,
                                    size_t block, tutti_dtype dtype, int root,
                                    const tutti_call_options* options);
TUTTI_API tutti_status tutti_scatter(tutti_communicator* group, const void* input, void* output,
                                     size_t block, tutti_dtype dtype, int root,
                                     const tutti_call_options* options);
TUTTI_API tutti_status tutti_reduce_scatter(tutti_communicator* group, const void* input,
                                            void* output, size_t block, tutti_dtype dtype,
                                            tutti_op op, const tutti_call_options* options);
TUTTI_API tutti_status tutti_all_to_all(tutti_communicator* group, const void* input, void* output,
                                        size_t block, tutti_dtype dtype,
                                        const tutti_call_options* options);
TUTTI_API tutti_status tutti_all_to_all_uneven(tutti_communicator* group, const void* input,
                                               const size_t* input_counts, void* output,
                                               const size_t* output_counts, tutti_dtype dtype,
                                               const tutti_call_options* options);
TUTTI_API tutti_status tutti_barrier(tutti_communicator* group, const tutti_call_options* options);
TUTTI_API tutti_status tutti_send(tutti_communicator* group, const void* data, size_t count,
                                  tutti_dtype dtype, int to, const tutti_call_options* options);
TUTTI_API tutti_status tutti_receive(tutti_communicator* group, void* data, size_t count,
                                     tutti_dtype dtype, int from,
                                     const tutti_call_options* options);
/** Receives from whichever rank has sent a message with the options' tag. `sender` gets that rank
 * once the call is done, so it must last as long as `data`. */
TUTTI_API tutti_status tutti_receive_any(tutti_communicator* group, void* data, size_t count,
                                         tutti_dtype dtype, int* sender,
                                         const tutti_call_options* options);

/** Sets `done` to 0 or 1 without blocking. The work must still be waited for. */
TUTTI_API tutti_status tutti_work_test(tutti_work* work, int* done);
/** The same, but it blocks for up to `seconds`. */
TUTTI_API tutti_status tutti_work_wait_for(tutti_work* work, double seconds, int* done);
/** Runs `callback` once the call has ended, perhaps at once and on any thread. It must be brief and
 * make no call of Tutti's. `error` is NULL for TUTTI_OK, and lasts until the callback returns. The
 * work must still be waited for. */
TUTTI_API tutti_status tutti_work_on_done(tutti_work* work,
                                          void (*callback)(void* context, tutti_status status,
                                                           const char* error),
                                          void* context);
/** Waits, and frees `work`, also if it failed. */
TUTTI_API tutti_status tutti_work_wait(tutti_work* work);

/** Collective, and always blocking. Zeroed memory on which calls copy nothing within a host. */
TUTTI_API tutti_status tutti_allocate(tutti_communicator* group, size_t count, tutti_dtype dtype,
                                      const tutti_call_options* options, tutti_buffer** buffer);
TUTTI_API void* tutti_buffer_data(tutti_buffer* buffer);
TUTTI_API void tutti_buffer_free(tutti_buffer* buffer);

/** Describes one gradient to tutti_reducer_create. */
typedef struct tutti_gradient_info {
  /** For error messages; may be NULL. */
  const char* name;
  size_t count;
  tutti_dtype dtype;
} tutti_gradient_info;

/** Options of tutti_reducer_create. <tutti/reducer.h> describes them. */
typedef struct tutti_reducer_options {
  size_t struct_size;
  size_t bucket_bytes;
  /** Not 0: a gradient that a rank leaves unmarked is an error. */
  int require_all;
  int static_graph;
  /** Not 0: float32 gradients travel as `compression`, TUTTI_FLOAT16 or TUTTI_BFLOAT16. */
  int compress;
  tutti_dtype compression;
  int on_gpu;
  void* stream;
} tutti_reducer_options;
#define TUTTI_REDUCER_OPTIONS {sizeof(tutti_reducer_options), 0, 0, 0, 0, TUTTI_BFLOAT16, 0, NULL}

/** Collective. List the gradients in the order of the forward pass. */
TUTTI_API tutti_status tutti_reducer_create(tutti_communicator* group,
                                            const tutti_gradient_info* gradients, size_t count,
                                            const tutti_reducer_options* options,
                                            tutti_reducer** reducer);
/** From now on gradient `index` is the caller's `data`, on the reducer's device. Marking it copies
 * it to its bucket, and each wait leaves the mean in it, also if this rank did not mark it. */
TUTTI_API tutti_status tutti_reducer_bind(tutti_reducer* reducer, size_t index, void* data);
/** Where to write gradient `index`, and to find its mean after the wait. Only binding moves it. */
TUTTI_API tutti_status tutti_reducer_gradient(tutti_reducer* reducer, size_t index, void** data);
/** Says that gradient `index` is complete, and starts the buckets whose turn has come. */
TUTTI_API tutti_status tutti_reducer_mark_ready(tutti_reducer* reducer, size_t index);
/** Collective. Finishes all buckets and ends the step. */
TUTTI_API tutti_status tutti_reducer_wait(tutti_reducer* reducer);
/** Sets `used` to whether any rank marked gradient `index` in the last step. */
TUTTI_API tutti_status tutti_reducer_used(tutti_reducer* reducer, size_t index, int* used);
TUTTI_API void tutti_reducer_free(tutti_reducer* reducer);

/** Options of tutti_checkpoint_create, which hold for each save and load. */
typedef struct tutti_checkpoint_options {
  size_t struct_size;
  /** Not 0: a save refuses a NaN or an infinity, and keeps the old file. */
  int require_finite;
  /** Not 0: a load leaves as it is whatever the file lacks. */
  int allow_missing;
  /** Not 0: a load ignores the file's other tensors. It has 64 bits so that no padding follows. */
  int64_t allow_extra;
} tutti_checkpoint_options;
#define TUTTI_CHECKPOINT_OPTIONS {sizeof(tutti_checkpoint_options), 0, 0, 0}

TUTTI_API tutti_status tutti_checkpoint_create(tutti_communicator* group,
                                               const tutti_checkpoint_options* options,
                                               tutti_checkpoint** checkpoint);
/** Adds a tensor: each save reads `data`, and each load writes it. `shape` has `dimensions`
 * lengths, and none for a scalar. */
TUTTI_API tutti_status tutti_checkpoint_add(tutti_checkpoint* checkpoint, const char* name,
                                            void* data, const size_t* shape, size_t dimensions,
                                            tutti_dtype dtype, int on_gpu);
/** Collective. Replaces the safetensors file `path` in one step. */
TUTTI_API tutti_status tutti_checkpoint_save(tutti_checkpoint* checkpoint, const char* path);
/** Collective. Changes nothing unless the file is whole and fits. Sets `found` to whether it
 * exists; where `found` is NULL, a missing file is an error. */
TUTTI_API tutti_status tutti_checkpoint_load(tutti_checkpoint* checkpoint, const char* path,
                                             int* found);
TUTTI_API void tutti_checkpoint_free(tutti_checkpoint* checkpoint);

/** Says where this thread makes its next call, for error messages, and gives back `group`, which
 * may be NULL. `file` must live as long as the program. Define TUTTI_CALL_SITES before the first
 * include, and macros do this for each call between ranks. They are a choice, since they would
 * break a program that declares or loads these functions by itself. */
TUTTI_API tutti_communicator* tutti_call_site(tutti_communicator* group, const char* file,
                                              int line);

#ifdef TUTTI_CALL_SITES
#define tutti_split(group, ...) tutti_split(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_regroup(group, ...) \
  tutti_regroup(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_close(group) tutti_close(tutti_call_site(group, __FILE__, __LINE__))
#define tutti_all_reduce(group, ...) \
  tutti_all_reduce(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_reduce(group, ...) \
  tutti_reduce(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_broadcast(group, ...) \
  tutti_broadcast(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_all_gather(group, ...) \
  tutti_all_gather(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_all_gather_uneven(group, ...) \
  tutti_all_gather_uneven(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_gather(group, ...) \
  tutti_gather(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_scatter(group, ...) \
  tutti_scatter(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_reduce_scatter(group, ...) \
  tutti_reduce_scatter(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_all_to_all(group, ...) \
  tutti_all_to_all(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_all_to_all_uneven(group, ...) \
  tutti_all_to_all_uneven(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_barrier(group, ...) \
  tutti_barrier(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_send(group, ...) tutti_send(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_receive(group, ...) \
  tutti_receive(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_receive_any(group, ...) \
  tutti_receive_any(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_allocate(group, ...) \
  tutti_allocate(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_reducer_create(group, ...) \
  tutti_reducer_create(tutti_call_site(group, __FILE__, __LINE__), __VA_ARGS__)
#define tutti_checkpoint_save(checkpoint, ...) \
  tutti_checkpoint_save((tutti_call_site(NULL, __FILE__, __LINE__), checkpoint), __VA_ARGS__)
#define tutti_checkpoint_load(checkpoint, ...) \
  tutti_checkpoint_load((tutti_call_site(NULL, __FILE__, __LINE__), checkpoint), __VA_ARGS__)
#endif

#ifdef __cplusplus
}
#endif
