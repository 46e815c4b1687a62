/* A trainer in C that fits y = 3x + 1. As in llm.c, the parameters, their gradients and the
 * optimizer's state are each one flat array of the program's own.
 *
 *   tutti-run -n 2 c_api [CHECKPOINT [LAST_STEP]]
 *
 * With a checkpoint it saves as it goes, and resumes from that file. */

#include <stdio.h>
#include <stdlib.h>

#define TUTTI_CALL_SITES /* Errors then show the line of each call. */
#include <tutti/tutti.h>
#include <tutti/tutti_data.h>

enum { kSamples = 120, kBatchSize = 8, kSteps = 300, kSaveEvery = 100 };
enum { kSlope, kBias, kParameters };

static void check(tutti_status status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(1);
}

static void backward(const float* parameters, const size_t* batch, size_t count, float* gradients) {
  gradients[kSlope] = gradients[kBias] = 0;
  for (size_t i = 0; i < count; ++i) {
    const float x = (float)batch[i] / kSamples;
    const float error = parameters[kSlope] * x + parameters[kBias] - (3 * x + 1);
    gradients[kSlope] += error * x / (float)count;
    gradients[kBias] += error / (float)count;
  }
}

int main(int argc, char** argv) {
  const char* path = argc > 1 ? argv[1] : NULL;
  const int64_t last_step = argc > 2 ? strtol(argv[2], NULL, 10) : kSteps;
  if (last_step < 1) {
    fprintf(stderr, "LAST_STEP is \"%s\". Give a number above 0.\n", argv[2]);
    return 2;
  }

  tutti_communicator* world = NULL;
  check(tutti_init(NULL, &world));
  const int is_main = tutti_rank(world) == 0;

  float parameters[kParameters] = {(float)tutti_rank(world), 0};
  float gradients[kParameters] = {0};
  float momentum[kParameters] = {0};
  int64_t step = 0;
  check(tutti_broadcast(world, parameters, kParameters, TUTTI_FLOAT32, 0, NULL));

  const tutti_gradient_info tensors[] = {{"slope", 1, TUTTI_FLOAT32}, {"bias", 1, TUTTI_FLOAT32}};
  const size_t tensor_count = sizeof tensors / sizeof *tensors;
  tutti_reducer* reducer = NULL;
  check(tutti_reducer_create(world, tensors, tensor_count, NULL, &reducer));
  for (size_t i = 0, offset = 0; i < tensor_count; offset += tensors[i++].count) {
    check(tutti_reducer_bind(reducer, i, gradients + offset));
  }

  tutti_sampler* sampler = NULL;
  check(tutti_sampler_create(world, kSamples, kBatchSize, NULL, &sampler));

  const size_t shape[] = {kParameters};
  tutti_checkpoint* state = NULL;
  int has_resumed = 0;
  check(tutti_checkpoint_create(world, NULL, &state));
  check(tutti_checkpoint_add(state, "parameters", parameters, shape, 1, TUTTI_FLOAT32, 0));
  check(tutti_checkpoint_add(state, "momentum", momentum, shape, 1, TUTTI_FLOAT32, 0));
  check(tutti_checkpoint_add(state, "step", &step, NULL, 0, TUTTI_INT64, 0));
  check(tutti_checkpoint_add_sampler(state, "sampler", sampler));
  if (path) check(tutti_checkpoint_load(state, path, &has_resumed));
  if (has_resumed && is_main) printf("resuming after step %ld\n", (long)step);

  while (step < last_step) {
    const size_t* batch = NULL;
    size_t count = 0;
    check(tutti_sampler_next(sampler, &batch, &count));
    backward(parameters, batch, count, gradients);
    /* A deep model marks each layer as soon as it is done, so that it travels meanwhile. */
    for (size_t i = tensor_count; i-- > 0;) check(tutti_reducer_mark_ready(reducer, i));
    check(tutti_reducer_wait(reducer));
    for (int i = 0; i < kParameters; ++i) {
      momentum[i] = 0.8F * momentum[i] + gradients[i];
      parameters[i] -= 0.2F * momentum[i];
    }
    ++step;
    if (path && (step % kSaveEvery == 0 || step == last_step)) {
      check(tutti_checkpoint_save(state, path));
    }
  }

  if (is_main) {
    printf("%d ranks found y = %.2fx + %.2f\n", tutti_size(world), parameters[kSlope],
           parameters[kBias]);
  }
  tutti_checkpoint_free(state);
  tutti_sampler_free(sampler);
  tutti_reducer_free(reducer);
  check(tutti_close(world));
  tutti_communicator_free(world);
  return 0;
}
