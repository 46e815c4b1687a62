#include "bench/collectives/doctor.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "bench/collectives/report.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/base/threads.h"
#include "core/device/device.h"

namespace tutti::bench {
namespace {

using Json = nlohmann::ordered_json;
using Texts = std::vector<std::string>;

/// Up to here every pair is measured. Beyond it, each rank with rank 0 and with its neighbour.
constexpr int kAllPairsUpTo = 8;
constexpr std::size_t kLargeMessage = std::size_t{4} << 20;

Texts interfaces() {
  Texts found;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return found;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    std::array<char, NI_MAXHOST> text{};
    if (entry->ifa_addr != nullptr && (entry->ifa_flags & IFF_UP) != 0 &&
        ::getnameinfo(entry->ifa_addr, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0,
                      NI_NUMERICHOST) == 0 &&
        !std::string_view(text.data()).starts_with("fe80:")) {
      found.push_back(fmt::format("{} {}", entry->ifa_name, text.data()));
    }
  }
  return found;
}

Json own_facts() {
  return {{"cores", detail::allowed_cores()},
          {"quota", detail::core_quota()},
          {"threads", detail::core_share()},
          {"interfaces", interfaces()},
          {"gpus", detail::gpu_count()},
          {"why_no_gpu", detail::gpu_count() == 0 ? detail::why_no_gpu() : ""}};
}

/// Half the median time for `message` to go to `peer` and come back.
double one_way_seconds(const Communicator& world, int peer, View message, int trips) {
  std::vector<double> times;
  for (int trip = 0; trip < trips; ++trip) {
    const auto start = std::chrono::steady_clock::now();
    if (world.rank() < peer) world.send(message, peer);
    world.receive(message, peer);
    if (world.rank() > peer) world.send(message, peer);
    times.push_back(Seconds(std::chrono::steady_clock::now() - start).count() / 2);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

Json measure_links(const Communicator& world) {
  Json links = Json::array();
  std::vector<std::byte> message(kLargeMessage);
  for (int from = 0; from < world.size(); ++from) {
    for (int to = from + 1; to < world.size(); ++to) {
      if (world.size() > kAllPairsUpTo && from != 0 && to != from + 1) continue;
      std::array<double, 2> seconds{};
      if (world.rank() == from || world.rank() == to) {
        const int peer = from + to - world.rank();
        seconds = {one_way_seconds(world, peer, View(message).slice(0, 8), 201),
                   one_way_seconds(world, peer, message, 5)};
      }
      world.broadcast(seconds, from);
      links.push_back({{"from", from},
                       {"to", to},
                       {"latency_us", seconds[0] * 1e6},
                       {"gigabytes_per_s", kLargeMessage / seconds[1] / 1e9}});
    }
  }
  return links;
}

Json describe_hosts(const JobInfo& job, const std::vector<Json>& facts) {
  Json hosts = Json::array();
  for (int host = 0; host < job.hosts; ++host) {
    std::vector<int> ranks;
    std::set<int> cores;
    for (std::size_t rank = 0; rank < facts.size(); ++rank) {
      if (job.ranks[rank].host != host) continue;
      ranks.push_back(static_cast<int>(rank));
      for (const Json& core : facts[rank]["cores"]) cores.insert(core.get<int>());
    }
    const Json& first = facts[ranks[0]];
    hosts.push_back({{"name", job.ranks[ranks[0]].host_name},
                     {"ranks", ranks},
                     {"usable_cores", std::min<int>(cores.size(), first["quota"].get<int>())},
                     {"interfaces", first["interfaces"]},
                     {"gpus", first["gpus"]},
                     {"why_no_gpu", first["why_no_gpu"]}});
  }
  return hosts;
}

Texts advise(const JobInfo& job, const Json& hosts) {
  Texts notes;
  if (job.ranks.size() == 1) {
    notes.emplace_back("this process is alone. To check a job: tutti-run -n 2 tutti-bench doctor");
  }
  if (job.hosts > 1 && !detail::env_text("TUTTI_TOKEN") && job.launcher != "open-mpi" &&
      job.launcher != "mpich") {
    notes.emplace_back("TUTTI_TOKEN is unset, so whoever reaches the ports can join the job.");
  }
  for (const Json& host : hosts) {
    const auto name = host["name"].get<std::string>();
    const int ranks = static_cast<int>(host["ranks"].size());
    const int cores = host["usable_cores"];
    const int gpus = host["gpus"];
    if (ranks > cores) {
      notes.push_back(fmt::format("on {}, {} ranks take turns on {} core(s).", name, ranks, cores));
    }
    if (gpus > 0 && ranks != gpus) {
      notes.push_back(fmt::format("{} has {} GPU(s) for {} rank(s). One rank for each is fastest.",
                                  name, gpus, ranks));
    }
  }
  return notes;
}

std::string as_text(const Json& report) {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{:<16}{}\n", label, value);
  };
  const auto list = [](const Json& texts) {
    return fmt::format("{}", fmt::join(texts.get<Texts>(), ", "));
  };
  line("launcher", report["launcher"]);
  if (!report["master_address"].get<std::string>().empty())
    line("master", report["master_address"]);
  line("backend", report["backend"]);
  line("backends built", list(report["backends_built"]));
  for (const Json& host : report["hosts"]) {
    line("host", fmt::format("{}: {}, {} usable core(s)", host["name"].get<std::string>(),
                             detail::name_ranks(host["ranks"].get<std::vector<int>>()),
                             host["usable_cores"].dump()));
    line("  interfaces", list(host["interfaces"]));
    line("  GPUs",
         host["gpus"] > 0 ? host["gpus"].dump() : "none: " + host["why_no_gpu"].get<std::string>());
  }
  for (const Json& rank : report["ranks"]) {
    line("rank " + rank["rank"].dump(),
         fmt::format("process {}, {} core(s), {} compute thread(s), {}", rank["process_id"].dump(),
                     rank["cores"].dump(), rank["threads"].dump(),
                     rank["device"].get<std::string>()));
  }
  for (const Json& link : report["links"]) {
    line(fmt::format("link {} - {}", link["from"].dump(), link["to"].dump()),
         fmt::format("latency {:.2f} us, bandwidth {:.2f} GB/s", link["latency_us"].get<double>(),
                     link["gigabytes_per_s"].get<double>()));
  }
  for (const Json& note : report["notes"]) line("note", note);
  text.pop_back();
  return text;
}

}  // namespace

void run_doctor(const Communicator& world, bool json) {
  const JobInfo job = world.job();
  std::vector<Json> facts;
  Json ranks = Json::array();
  for (const std::string& text : world.all_gather_strings(own_facts().dump())) {
    const RankInfo& info = job.ranks[facts.size()];
    facts.push_back(Json::parse(text));
    ranks.push_back({{"rank", ranks.size()},
                     {"host", info.host},
                     {"process_id", info.process_id},
                     {"cores", info.cores},
                     {"threads", facts.back()["threads"]},
                     {"device", to_string(info.device)}});
  }
  const Json hosts = describe_hosts(job, facts);
  const Json report = {{"launcher", job.launcher},
                       {"master_address", job.master_address},
                       {"backend", job.backend},
                       {"backends_built", Texts{TUTTI_BUILT_BACKENDS}},
                       {"hosts", hosts},
                       {"ranks", ranks},
                       {"links", measure_links(world)},
                       {"notes", advise(job, hosts)}};
  if (world.is_main()) print_on_main(world, json ? report.dump() : as_text(report));
}

}  // namespace tutti::bench
