// Collective communication: start here.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tutti/buffer.h>
#include <tutti/error.h>
#include <tutti/export.h>
#include <tutti/options.h>
#include <tutti/view.h>

namespace tutti {

namespace detail {
class Group;
struct Access;
struct Pending;
}  // namespace detail

/// A call in flight. Its buffers must stay alive and untouched until it is done.
class [[nodiscard]] TUTTI_API Work {
 public:
  /// Work that is done already.
  Work();
  Work(Work&& other) noexcept;
  Work& operator=(Work&& other) noexcept;
  /// Waits; a failure is logged, and thrown by the communicator's next call. While an exception
  /// unwinds the stack it aborts the communicator instead.
  ~Work();

  /// Blocks until the call is done; throws if it failed. On GPU memory, done means that later work
  /// on the call's stream sees the result: the host does not wait for the GPU.
  void wait();
  /// Advances pending calls as far as they go now. True once this one is done; throws if it failed.
  bool test();
  /// As `wait`, but gives up after `limit` and returns false. The call then goes on.
  bool wait_for(Seconds limit);
  /// Runs `callback` once the call is done, with null, or has failed, with the error. From now on
  /// the call advances, and its timeout runs, in the background. The callback may run at once, or
  /// on any thread, so it must be brief and make no call of Tutti's. A call takes one callback, and
  /// must still be waited for.
  void on_done(std::function<void(const Error* failure)> callback);

 private:
  friend struct detail::Access;
  std::unique_ptr<detail::Pending> pending_;
};

/// Where one rank runs.
struct RankInfo {
  std::string host_name = {};
  /// Hosts count from 0, in the order of their first ranks.
  int host = 0;
  /// Its place among the ranks on its host, and their number.
  int local_rank = 0;
  int local_size = 1;
  int process_id = 0;
  /// How many cores it may run on.
  int cores = 1;
  /// Its GPU, or the CPU where it has none.
  Device device = {};
};

/// What `Communicator::job` tells about the job. It is the same on all ranks of a group.
struct JobInfo {
  std::string backend = {};
  /// "open-mpi", "mpich", "torchrun", "slurm", "pals", "kubeflow", "environment", "options",
  /// "spawn", "mpi" (handed over by the program) or "none".
  std::string launcher = {};
  /// "host:port", or empty if the ranks met in another way.
  std::string master_address = {};
  int hosts = 1;
  /// Where each rank of the group runs.
  std::vector<RankInfo> ranks = {};
  /// Above 0 for the world of an elastic job, which goes on while it has this many ranks.
  int min_ranks = 0;
  /// The number of ranks. For an elastic job, the number that it was started for.
  int full_size = 1;
  /// Rises with each `regroup`.
  int generation = 0;
};

/// A handle on a group of ranks; copies refer to the same group. One thread makes calls at a time,
/// though others may wait for its `Work`. Two at once fail the job with `InvalidState`.
///
/// All ranks make the same collective calls in the same order. If they do not, or one is lost,
/// all throw an `Error` that names it; outputs are then unspecified and later calls fail at once.
/// Inputs and outputs must not overlap, except as stated.
class TUTTI_API Communicator {
 public:
  /// A number of elements for each rank.
  using Counts = std::span<const std::size_t>;

  /// This process's number in the group, from 0.
  int rank() const;
  /// The number of ranks in the group.
  int size() const;
  /// This rank's place among the group's ranks on its host, and their number.
  int local_rank() const;
  int local_size() const;
  bool is_main() const { return rank() == 0; }
  /// The name of the backend that carries the calls, such as "shm".
  std::string backend() const;
  /// This rank's GPU, or the CPU where it has none.
  Device device() const;
  JobInfo job() const;

  /// Combines all ranks' `data` in place. Every rank gets the same bits.
  void all_reduce(View data, Op op = Op::Sum, const CallOptions& options = {}) const;
  /// As `all_reduce`, but only the root's `data` changes.
  void reduce(View data, int root, Op op = Op::Sum, const CallOptions& options = {}) const;
  /// Copies the root's `data` into that of all other ranks.
  void broadcast(View data, int root = 0, const CallOptions& options = {}) const;
  /// Block r of `output` becomes rank r's `input`, which may be that very block.
  void all_gather(ConstView input, View output, const CallOptions& options = {}) const;
  /// As `all_gather`, where rank r gives `counts[r]` elements.
  void all_gather_uneven(ConstView input, View output, Counts counts,
                         const CallOptions& options = {}) const;
  /// Every rank's `text`, of any length and any bytes, in rank order.
  std::vector<std::string> all_gather_strings(const std::string& text,
                                              const CallOptions& options = {}) const;
  /// As `all_gather`, but only the root's `output` is used.
  void gather(ConstView input, View output, int root, const CallOptions& options = {}) const;
  /// Rank r gets block r of the root's `input`. Other ranks' `input` is not used.
  void scatter(ConstView input, View output, int root, const CallOptions& options = {}) const;
  /// Rank r gets block r of the combined `input`. `output` may be that very block.
  void reduce_scatter(ConstView input, View output, Op op = Op::Sum,
                      const CallOptions& options = {}) const;
  /// Block r of `input` goes to rank r; block r of `output` comes from it.
  void all_to_all(ConstView input, View output, const CallOptions& options = {}) const;
  /// As `all_to_all`, with the length of each block.
  void all_to_all_uneven(ConstView input, Counts input_counts, View output, Counts output_counts,
                         const CallOptions& options = {}) const;
  /// Returns once all ranks have called it.
  void barrier(const CallOptions& options = {}) const;
  /// The n-th send to a rank meets its n-th receive from this one; type, count and tag must agree.
  /// A send may wait for that receive: to swap data, make one of the two calls async.
  void send(ConstView data, int to, const CallOptions& options = {}) const;
  /// Takes the next message that rank `from` has sent to this one.
  void receive(View data, int from, const CallOptions& options = {}) const;
  /// Receives from whichever rank has sent a message with this call's tag, and gives that rank.
  int receive_any(View data, const CallOptions& options = {}) const;

  // The same calls, without waiting for any peer. Each gives the `Work` to wait for.
  Work all_reduce_async(View data, Op op = Op::Sum, const CallOptions& options = {}) const;
  Work reduce_async(View data, int root, Op op = Op::Sum, const CallOptions& options = {}) const;
  Work broadcast_async(View data, int root = 0, const CallOptions& options = {}) const;
  Work all_gather_async(ConstView input, View output, const CallOptions& options = {}) const;
  Work all_gather_uneven_async(ConstView input, View output, Counts counts,
                               const CallOptions& options = {}) const;
  Work all_gather_strings_async(std::string text, std::vector<std::string>& output,
                                const CallOptions& options = {}) const;
  Work gather_async(ConstView input, View output, int root, const CallOptions& options = {}) const;
  Work scatter_async(ConstView input, View output, int root, const CallOptions& options = {}) const;
  Work reduce_scatter_async(ConstView input, View output, Op op = Op::Sum,
                            const CallOptions& options = {}) const;
  Work all_to_all_async(ConstView input, View output, const CallOptions& options = {}) const;
  Work all_to_all_uneven_async(ConstView input, Counts input_counts, View output,
                               Counts output_counts, const CallOptions& options = {}) const;
  Work barrier_async(const CallOptions& options = {}) const;
  Work send_async(ConstView data, int to, const CallOptions& options = {}) const;
  Work receive_async(View data, int from, const CallOptions& options = {}) const;
  Work receive_any_async(View data, int& sender, const CallOptions& options = {}) const;

  /// Collective. Ranks of equal `color` form a group, ordered by `key` and then by rank.
  Communicator split(int color, int key = 0, const CallOptions& options = {}) const;

  /// Collective. On one host, calls on this memory, or on any part of it, copy nothing.
  template <Element T>
  Buffer<T> allocate(std::size_t count, Device device = {}, const CallOptions& options = {}) const {
    return {allocate_memory(count, dtype_of<T>, device, options), count, device};
  }

  /// Collective, for the world of an elastic job. Gives the world of the next generation: the ranks
  /// that are left, in their old order, and then any newcomers. Call it after `RankLost`, or when
  /// `has_newcomers`. It closes this world, and ends the groups that stem from it. Throws if the
  /// job has failed in another way, has fallen below `min_ranks`, or has left this rank behind.
  Communicator regroup(const CallOptions& options = {}) const;
  /// Whether processes wait for `regroup` to take them in. All ranks learn it in the same
  /// collective.
  bool has_newcomers() const;

  /// Fails the whole job: pending and later calls of all ranks throw `reason`.
  void abort(const std::string& reason) const;
  /// Collective and repeatable. Finishes pending work, checks with all ranks that no message is
  /// lost, and lets go of the group's resources. Without it the last handle's destructor does so,
  /// waiting for nobody.
  void close(const CallOptions& options = {}) const;

 private:
  friend struct detail::Access;
  explicit Communicator(std::shared_ptr<detail::Group> group);
  std::shared_ptr<void> allocate_memory(std::size_t count, DType dtype, Device device,
                                        const CallOptions& options) const;

  std::shared_ptr<detail::Group> group_;
};

/// Joins the ranks that the launcher started. With no launcher, this process is the only rank. A
/// newcomer to an elastic job waits here until the others call `regroup`.
TUTTI_API Communicator init(const InitOptions& options = {});

/// Runs `function` on `size` forked ranks, waits for them and rethrows the first failure as an
/// `Error`. Call it before `init`, CUDA and any thread.
TUTTI_API void spawn(int size, const std::function<void(Communicator&)>& function,
                     const InitOptions& options = {});

}  // namespace tutti
