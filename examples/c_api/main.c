/* Fits y = 3x + 1 on all ranks, from C. Run it with: tutti-run -n 2 c_api */

#include <stdio.h>
#include <stdlib.h>

#include <tutti/tutti.h>

enum { kSamples = 120, kSteps = 300 };

static void check(tutti_status status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(1);
}

int main(void) {
  tutti_communicator* world = NULL;
  check(tutti_init(NULL, &world));
  const int rank = tutti_rank(world);
  const int size = tutti_size(world);

  float line[2] = {(float)rank, 0};
  check(tutti_broadcast(world, line, 2, TUTTI_FLOAT32, 0, NULL));

  const tutti_gradient_info info = {"line", 2, TUTTI_FLOAT32};
  tutti_reducer* reducer = NULL;
  void* memory = NULL;
  check(tutti_reducer_create(world, &info, 1, NULL, &reducer));
  check(tutti_reducer_gradient(reducer, 0, &memory));
  float* gradient = memory;

  for (int step = 0; step < kSteps; ++step) {
    gradient[0] = gradient[1] = 0;
    for (int sample = rank; sample < kSamples; sample += size) {
      const float x = (float)sample / kSamples;
      const float error = (line[0] * x + line[1] - (3 * x + 1)) * (float)size / kSamples;
      gradient[0] += error * x;
      gradient[1] += error;
    }
    check(tutti_reducer_mark_ready(reducer, 0));
    check(tutti_reducer_wait(reducer));
    line[0] -= gradient[0];
    line[1] -= gradient[1];
  }

  if (rank == 0) printf("%d ranks found y = %.2fx + %.2f\n", size, line[0], line[1]);
  tutti_reducer_free(reducer);
  check(tutti_close(world));
  tutti_communicator_free(world);
  return 0;
}
