// Starting each generation of an elastic job as a job of its own.

#include "backends/elastic/assembly.h"
#include "backends/elastic/standing.h"
#include "backends/startup/start.h"
#include "core/base/fail.h"
#include "core/comm/group.h"

namespace tutti::detail {
namespace {

void check_elastic_launch(const Launch& launch, const Settings& settings) {
  if (settings.min_ranks > launch.size) {
    refuse("min_ranks is {}, but the job has only {} ranks. Lower TUTTI_MIN_RANKS or the option.",
           settings.min_ranks, launch.size);
  }
  const std::string& name = launch.launcher;
  if (launch.meeting == Meeting::Callback || name == "spawn" || name == "mpi") {
    refuse(
        "an elastic job's ranks meet at the master address, so they cannot start through spawn(), "
        "MPI or an all_gather. Start them with `tutti-run --min-ranks {}`, or unset min_ranks.",
        settings.min_ranks);
  }
  if (name == "environment" || name == "options" || name == "kubeflow") return;
  fail(ErrorKind::Unavailable,
       "{} ends the other ranks when one is lost, so its job cannot be elastic. Start the job with "
       "`tutti-run --min-ranks {}`, or unset TUTTI_MIN_RANKS and the option min_ranks.",
       name == "torchrun" ? "torchrun"
       : name == "slurm"  ? "srun"
                          : "mpirun",
       settings.min_ranks);
}

Launch with_full_size(Launch launch) {
  launch.full_size = launch.size;
  launch.gpu_slot = launch.local_rank;
  return launch;
}

class Generations final : public Succession, public std::enable_shared_from_this<Generations> {
 public:
  Generations(const Launch& launch, InitOptions options, Settings settings)
      : launch_(with_full_size(launch)),
        options_(std::move(options)),
        settings_(std::move(settings)),
        assembly_(launch_, settings_) {
    standing_.write();
  }

  bool has_newcomers() const override { return assembly_.has_newcomers(); }
  void note_call() override { assembly_.note_call(); }

  Communicator next(bool has_met_silence) override {
    while (true) {
      Assembly::Seat seat = take_seat(has_met_silence);
      try {
        Communicator world = connect(seat);
        if (!seat.roster.is_interim) return world;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::RankLost) throw;
      }
    }
  }

  void withdraw(bool do_all) override {
    note_leaving(do_all ? Standing::Leaving::WithAllOthers : Standing::Leaving::ByRequest);
  }

 private:
  void note_leaving(Standing::Leaving leaving) {
    standing_.leaving = leaving;
    standing_.write();
  }

  Assembly::Seat take_seat(bool has_met_silence) try {
    return assembly_.apply(has_met_silence);
  } catch (const Error&) {
    note_leaving(Standing::Leaving::HasNoPlace);
    throw;
  }

  Communicator connect(const Assembly::Seat& seat) {
    const Roster& roster = seat.roster;
    Launch launch = launch_;
    launch.rank = seat.rank;
    launch.size = static_cast<int>(roster.members.size());
    launch.generation = roster.generation;
    if (roster.generation > 0 || launch.size < launch.full_size)
      launch.local_rank = launch.local_size = std::nullopt;
    Communicator world = connect_job(launch, options_, settings_, seat.bootstrap);

    assembly_.establish();
    Access::group(world)->tenure().begin(shared_from_this());
    launch_.gpu_slot = launch_.gpu_slot.value_or(world.local_rank());
    standing_ = {roster.job, roster.generation, assembly_.id()};
    for (const Member& member : roster.members) standing_.members.push_back(member.id);
    standing_.write();
    return world;
  }

  Launch launch_;
  const InitOptions options_;
  const Settings settings_;
  Assembly assembly_;
  Standing standing_{.id = assembly_.id()};
};

}  // namespace

Communicator join_elastic_job(const Launch& launch, const InitOptions& options,
                              const Settings& settings) {
  check_elastic_launch(launch, settings);
  return std::make_shared<Generations>(launch, options, settings)->next(false);
}

}  // namespace tutti::detail
