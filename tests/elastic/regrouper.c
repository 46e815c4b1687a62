/* Uses regroup directly, and from C. The process with the highest RANK dies after each sum, until
 * the launcher has replaced it REPLACEMENTS times. Rank 0 prints what it holds at each of these.
 *
 *   tutti-run -n 3 --min-ranks 2 --max-restarts REPLACEMENTS regrouper REPLACEMENTS */
#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <tutti/tutti.h>

static int variable(const char* name) {
  const char* text = getenv(name);
  return text ? (int)strtol(text, NULL, 10) : -1;
}

static int entries_in(const char* path) {
  DIR* folder = opendir(path);
  int count = 0;
  if (!folder) abort();
  while (readdir(folder)) ++count;
  closedir(folder);
  return count;
}

static int shared_mappings(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  char line[512];
  char mode[8];
  int count = 0;
  if (!maps) abort();
  while (fgets(line, sizeof line, maps))
    count += sscanf(line, "%*s %7s", mode) == 1 && mode[3] == 's';
  fclose(maps);
  return count;
}

static int complain(void) {
  fprintf(stderr, "%s\n", tutti_last_error());
  return 1;
}

int main(int argc, char** argv) {
  const int replacements = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
  const int full_size = variable("WORLD_SIZE");
  tutti_init_options options = TUTTI_INIT_OPTIONS;
  tutti_communicator* world = NULL;
  options.min_ranks = 2;
  if (tutti_init(&options, &world) != TUTTI_OK) return complain();

  for (int reported = -1;;) {
    int32_t sums[2] = {1, variable("TUTTI_ATTEMPT")};
    tutti_status status = tutti_all_reduce(world, sums, 2, TUTTI_INT32, TUTTI_SUM, NULL);
    if (status == TUTTI_OK && sums[0] != tutti_size(world)) abort();
    if (status == TUTTI_OK && sums[0] == full_size) {
      if (tutti_rank(world) == 0 && sums[1] > reported) {
        printf("%d %d %d %zu\n", entries_in("/proc/self/fd"), entries_in("/proc/self/task"),
               shared_mappings(), mallinfo2().uordblks);
        reported = sums[1];
      }
      if (sums[1] == replacements) break;
      status = tutti_barrier(world, NULL);
      if (variable("RANK") == full_size - 1) raise(SIGKILL);
    }
    if (status != TUTTI_OK && status != TUTTI_ERROR_RANK_LOST) return complain();
    if (status == TUTTI_OK && !tutti_has_newcomers(world)) continue;

    tutti_communicator* next = NULL;
    if (tutti_regroup(world, &next) != TUTTI_OK) return complain();
    tutti_communicator_free(world);
    world = next;
  }
  if (tutti_close(world) != TUTTI_OK) return complain();
  tutti_communicator_free(world);
  return 0;
}
