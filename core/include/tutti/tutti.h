/* Tutti from C, and from any language that can call C. <tutti/comm.h> describes each call.
 *
 * No exception leaves these functions. One that fails returns its status, sets the handle that it
 * would have made to NULL, and leaves its message for tutti_last_error. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <tutti/export.h>

#ifdef __cplusplus
extern "C" {
#endif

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

typedef int tutti_op;
enum { TUTTI_SUM, TUTTI_MEAN, TUTTI_MIN, TUTTI_MAX, TUTTI_PRODUCT, TUTTI_AND, TUTTI_OR, TUTTI_XOR };

typedef struct tutti_communicator tutti_communicator;
typedef struct tutti_work tutti_work;
typedef struct tutti_buffer tutti_buffer;
typedef struct tutti_reducer tutti_reducer;

/* Of this thread's last failure, and valid until its next. */
TUTTI_API const char* tutti_last_error(void);
/* The ranks at fault in it; `count` gets their number. */
TUTTI_API const int* tutti_last_error_ranks(size_t* count);

/* Options start from their TUTTI_..._OPTIONS value. A field left at zero takes its default, and so
 * does every field where the pointer to the options is NULL. Fields are only ever appended. */

typedef struct tutti_init_options {
  size_t struct_size;
  const char* backend;
  double timeout_seconds;
  double heartbeat_timeout_seconds;
  int reproducible;
  /* `rank` counts only where `size` is above 0. */
  int rank;
  int size;
  int master_port;
  const char* master_address;
  const char* token;
  const char* network_interface;
  /* "FIRST-LAST" */
  const char* ports;
  /* Above 0: on. Below 0: off, whatever TUTTI_ENCRYPT says. */
  int encrypt;
  /* Above 0, the job is elastic. It has 64 bits so as not to lie in the older struct's padding. */
  int64_t min_ranks;
} tutti_init_options;
#define TUTTI_INIT_OPTIONS \
  {sizeof(tutti_init_options), NULL, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 0, 0}

typedef struct tutti_call_options {
  size_t struct_size;
  /* Not NULL: the call waits for no peer, and puts its handle here. */
  tutti_work** work;
  /* Not 0: the buffers are on this rank's GPU, and are ordered against the cudaStream_t. */
  int on_gpu;
  void* stream;
  uint64_t tag;
  double timeout_seconds;
  /* The call site for error messages. `file` must live as long as the program. */
  const char* file;
  int line;
} tutti_call_options;
#define TUTTI_CALL_OPTIONS {sizeof(tutti_call_options), NULL, 0, NULL, 0, 0, __FILE__, __LINE__}

TUTTI_API tutti_status tutti_init(const tutti_init_options* options, tutti_communicator** world);
TUTTI_API tutti_status tutti_split(tutti_communicator* group, int color, int key,
                                   tutti_communicator** part);
/* The handle `world` must still be freed. */
TUTTI_API tutti_status tutti_regroup(tutti_communicator* world, tutti_communicator** next);
/* 1 or 0, which it also gives for NULL. */
TUTTI_API int tutti_has_newcomers(const tutti_communicator* world);
/* Fails the whole job with `reason`. */
TUTTI_API tutti_status tutti_abort(tutti_communicator* group, const char* reason);
/* Collective. The handle must still be freed. */
TUTTI_API tutti_status tutti_close(tutti_communicator* group);
/* Each of the _free functions also takes NULL. */
TUTTI_API void tutti_communicator_free(tutti_communicator* group);

/* For NULL these give -1, or NULL. */
TUTTI_API int tutti_rank(const tutti_communicator* group);
TUTTI_API int tutti_size(const tutti_communicator* group);
TUTTI_API int tutti_local_rank(const tutti_communicator* group);
TUTTI_API int tutti_local_size(const tutti_communicator* group);
/* The index of this rank's GPU, or -1. */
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

/* Sets `done` to 0 or 1 without blocking. The work must still be waited for. */
TUTTI_API tutti_status tutti_work_test(tutti_work* work, int* done);
/* Waits, and frees `work`, also if it failed. */
TUTTI_API tutti_status tutti_work_wait(tutti_work* work);

/* Collective, and always blocking. Zeroed memory on which calls copy nothing within a host. */
TUTTI_API tutti_status tutti_allocate(tutti_communicator* group, size_t count, tutti_dtype dtype,
                                      const tutti_call_options* options, tutti_buffer** buffer);
TUTTI_API void* tutti_buffer_data(tutti_buffer* buffer);
TUTTI_API void tutti_buffer_free(tutti_buffer* buffer);

/* See <tutti/reducer.h>. In each step: write every gradient, mark it ready, and wait. */

typedef struct tutti_gradient_info {
  /* For error messages; may be NULL. */
  const char* name;
  size_t count;
  tutti_dtype dtype;
} tutti_gradient_info;

typedef struct tutti_reducer_options {
  size_t struct_size;
  size_t bucket_bytes;
  /* Not 0: a gradient that a rank leaves unmarked is an error. */
  int require_all;
  int static_graph;
  /* Not 0: float32 gradients travel as `compression`, TUTTI_FLOAT16 or TUTTI_BFLOAT16. */
  int compress;
  tutti_dtype compression;
  int on_gpu;
  void* stream;
} tutti_reducer_options;
#define TUTTI_REDUCER_OPTIONS {sizeof(tutti_reducer_options), 0, 0, 0, 0, TUTTI_BFLOAT16, 0, NULL}

/* Collective. List the gradients in the order of the forward pass. */
TUTTI_API tutti_status tutti_reducer_create(tutti_communicator* group,
                                            const tutti_gradient_info* gradients, size_t count,
                                            const tutti_reducer_options* options,
                                            tutti_reducer** reducer);
/* Where to write gradient `index`, and to find its mean after the wait. It never moves. */
TUTTI_API tutti_status tutti_reducer_gradient(tutti_reducer* reducer, size_t index, void** data);
TUTTI_API tutti_status tutti_reducer_mark_ready(tutti_reducer* reducer, size_t index);
TUTTI_API tutti_status tutti_reducer_wait(tutti_reducer* reducer);
/* Sets `used` to whether any rank marked gradient `index` in the last step. */
TUTTI_API tutti_status tutti_reducer_used(tutti_reducer* reducer, size_t index, int* used);
TUTTI_API void tutti_reducer_free(tutti_reducer* reducer);

#ifdef __cplusplus
}
#endif
