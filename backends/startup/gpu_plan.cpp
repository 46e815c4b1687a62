#include "backends/startup/gpu_plan.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "backends/cuda/nccl_path.h"
#include "backends/cuda/staged_path.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/base/wire.h"
#include "core/device/gpu.h"

namespace tutti::detail {
namespace {

/// What a rank tells the others about its GPU.
struct Offer {
  int index = -1;
  std::string identity;
  std::string bus_id;
  /// NCCL takes ranks that differ in `NCCL_HOSTID` for different hosts.
  std::string host_id;
  /// Why it cannot have the GPU that it asks for.
  std::string refusal;
  /// Why it cannot use NCCL.
  std::string obstacle;
  int nccl_version = 0;
  int checks_calls = 1;
};

Offer own_offer(const Settings& settings, const InitOptions& options, int local_rank,
                bool wants_nccl) {
  Offer offer;
  offer.checks_calls = options.check_calls ? 1 : 0;
  if (gpu_count() == 0 && !options.gpu) {
    offer.obstacle = why_no_gpu();
    return offer;
  }
  try {
    const Device device = Device::cuda(options.gpu ? *options.gpu : local_rank % gpu_count());
    require_device(device);
    offer.identity = gpu::identity(device);
    offer.bus_id = gpu::bus_id(device);
    offer.host_id = env_text("NCCL_HOSTID").value_or("");
    offer.index = device.index;
    if (settings.encrypt) {
      offer.obstacle = "TUTTI_ENCRYPT=1 cannot protect NCCL";
    } else if (wants_nccl) {
      offer.nccl_version = nccl_version();
    }
  } catch (const Error& error) {
    (options.gpu && offer.index < 0 ? offer.refusal : offer.obstacle) = cause_of(error);
  }
  return offer;
}

std::vector<Offer> swap_offers(const Offer& own, const AllGather& all_gather) {
  std::vector<Offer> offers;
  for (const std::string& bytes :
       all_gather(pack(own.index, own.identity, own.bus_id, own.host_id, own.refusal, own.obstacle,
                       own.nccl_version, own.checks_calls))) {
    Offer& offer = offers.emplace_back();
    WireReader(bytes).unpack(offer.index, offer.identity, offer.bus_id, offer.host_id,
                             offer.refusal, offer.obstacle, offer.nccl_version, offer.checks_calls);
  }
  return offers;
}

struct Finding {
  std::vector<int> ranks;
  std::string text;
  std::string remedy = {};
};

/// The first complaint in `field`, with all the ranks that make it.
Finding first_complaint(const std::vector<Offer>& offers, std::string Offer::* field) {
  Finding found;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    if (found.text.empty()) found.text = offers[rank].*field;
    if (!found.text.empty() && offers[rank].*field == found.text) found.ranks.push_back(rank);
  }
  if (!found.ranks.empty() && found.ranks.size() < offers.size()) {
    found.text = fmt::format("on {}, {}", name_ranks(found.ranks), found.text);
  }
  return found;
}

Finding find_obstacle_to_nccl(const std::vector<Offer>& offers, const JobInfo& info) {
  const char* const stage = "\"auto\" would stage GPU memory through the host.";
  if (Finding found = first_complaint(offers, &Offer::obstacle); !found.ranks.empty()) {
    found.remedy = offers[found.ranks[0]].index < 0 ? "\"auto\" would run on the CPU." : stage;
    return found;
  }
  const auto gpu_of = [&](int rank) { return pack(offers[rank].host_id, offers[rank].identity); };
  const auto card_of = [&](int rank) {
    return pack(offers[rank].host_id, info.ranks[rank].host, offers[rank].bus_id);
  };
  std::map<std::string, std::vector<int>> ranks_on_gpu;
  std::map<std::string, std::vector<int>> ranks_on_card;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    ranks_on_gpu[gpu_of(rank)].push_back(rank);
    ranks_on_card[card_of(rank)].push_back(rank);
  }
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    const Offer& offer = offers[rank];
    if (const std::vector<int>& ranks = ranks_on_gpu[gpu_of(rank)]; ranks.size() > 1) {
      return {ranks,
              fmt::format("{} share one GPU, and NCCL needs one for each rank", name_ranks(ranks)),
              fmt::format("Start fewer ranks on their host; {}", stage)};
    }
    if (const std::vector<int>& ranks = ranks_on_card[card_of(rank)]; ranks.size() > 1) {
      return {
          ranks,
          fmt::format("{} have MIG slices of one card, which NCCL cannot join", name_ranks(ranks)),
          fmt::format("Give each rank a whole card; {}", stage)};
    }
    if (offer.nccl_version != offers[0].nccl_version) {
      return {{0, rank},
              fmt::format("rank 0 has NCCL {} and rank {} has NCCL {}", offers[0].nccl_version,
                          rank, offer.nccl_version),
              "Install the same version everywhere."};
    }
    if (offer.checks_calls != offers[0].checks_calls) {
      return {{0, rank},
              fmt::format("ranks 0 and {} differ in the option check_calls", rank),
              "Give all ranks the same options."};
    }
  }
  return {};
}

/// This process's own command, quoted for a shell.
std::string command_line() {
  std::ifstream file("/proc/self/cmdline");
  std::string line;
  for (std::string word; std::getline(file, word, '\0');) {
    const bool is_plain =
        !word.empty() && word.find_first_of(" \t\n\"'\\$`*?[]{}()<>|&;#~!") == word.npos;
    std::string quoted = "'";
    for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
    line += ' ' + (is_plain ? word : quoted + '\'');
  }
  return line;
}

}  // namespace

GpuPlan::GpuPlan(const Settings& settings, const InitOptions& options, const Launch& launch,
                 JobInfo& info, const AllGather& all_gather)
    : backend_(options.backends.contains(settings.backend) ? "" : settings.backend),
      reproducible_(settings.reproducible),
      check_calls_(options.check_calls) {
  const int rank = launch.rank;
  const int slot = launch.gpu_slot.value_or(info.ranks[rank].local_rank);
  const bool wants_nccl = backend_ == "nccl" || (backend_ == "auto" && info.ranks.size() > 1);
  const std::vector<Offer> offers =
      swap_offers(own_offer(settings, options, slot, wants_nccl), all_gather);
  if (const Finding found = first_complaint(offers, &Offer::refusal); !found.ranks.empty()) {
    throw Error(ErrorKind::Unavailable, found.text, found.ranks);
  }
  for (std::size_t peer = 0; peer < offers.size(); ++peer) {
    if (offers[peer].index >= 0) info.ranks[peer].device = Device::cuda(offers[peer].index);
  }
  device_ = info.ranks[rank].device;
  if (!device_.is_cpu()) set_deterministic(reproducible_);

  if (wants_nccl) {
    const Finding found = find_obstacle_to_nccl(offers, info);
    uses_nccl_ = found.ranks.empty();
    if (!uses_nccl_ && backend_ == "nccl") {
      throw Error(ErrorKind::Unavailable,
                  fmt::format("cannot use the nccl backend: {}. {}", found.text, found.remedy),
                  found.ranks);
    }
    const auto first_with_gpu =
        std::ranges::find_if(offers, [](auto& one) { return one.index >= 0; });
    if (!uses_nccl_ && first_with_gpu - offers.begin() == rank) {
      notice_ = "GPU memory is staged through the host, which is slower: " + found.text;
    }
  }
  if (info.launcher == "none" && gpu_count() > 1 && !options.gpu &&
      (backend_ == "auto" || backend_ == "nccl")) {
    log(LogLevel::Warning, fmt::format("this process uses 1 of {0} GPUs. To use them all, run\n"
                                       "  tutti-run -n {0}{1}",
                                       gpu_count(), command_line()));
  }
}

void GpuPlan::complete(Connection& connection, Job& job, const RankMap& rank_map) const {
  if (device_.is_cpu()) return;
  if (backend_ == "nccl" || (uses_nccl_ && rank_map.size() > 1)) {
    connection.backend = backend_ == "nccl" ? backend_ : connection.backend + "+nccl";
    // Whoever asks for NCCL by name gets the same steps on the CPU as on a GPU.
    if (backend_ == "nccl") connection.prefers_fused_updates = false;
    connection.device_path = make_nccl_path(job, rank_map, {device_, reproducible_, check_calls_});
  } else {
    connection.device_path = make_staged_path(rank_map, rank_map.id == 0 ? notice_ : "");
  }
}

}  // namespace tutti::detail
