#include "tools/run/options.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include <CLI/CLI.hpp>

#include "core/base/environment.h"
#include "core/base/fail.h"

namespace tutti::run {
namespace {

using detail::refuse;

constexpr int kMaxRanks = 4096;
constexpr int kMaxNodes = 65536;
constexpr int kMaxGrace = 86400;

void parse_master(const std::string& text, Options& options) {
  const std::size_t colon = text.rfind(':');
  const char* end = text.data() + text.size();
  std::string host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == text.npos || host.empty() || (!bracketed && host.find(':') != host.npos) ||
      std::from_chars(text.data() + colon + 1, end, options.master_port).ptr != end ||
      options.master_port < 1 || options.master_port > 65535) {
    refuse("--master is \"{}\". Give HOST:PORT, such as node0:29500 or [fd00::1]:29500.", text);
  }
  options.master_host = host;
}

/// For a command without -n. Kubeflow's default is "auto", which only torchrun can work out.
int ranks_from_kubeflow() {
  const std::optional<std::string> text = detail::env_text("PET_NPROC_PER_NODE");
  if (!text) refuse("--nproc-per-node is required. See tutti-run --help.");
  if (text->find_first_not_of("0123456789") != text->npos) {
    refuse("PET_NPROC_PER_NODE is \"{}\", which is not a number. Give the ranks of a node with -n.",
           *text);
  }
  return static_cast<int>(*detail::env_integer("PET_NPROC_PER_NODE", 1, kMaxRanks));
}

/// Kubeflow passes torchrun's flags to each pod as variables.
void read_kubeflow_variables(Options& options) {
  if (!detail::env_text("PET_NNODES") || !detail::env_text("PET_NODE_RANK")) return;
  options.knows_nodes = true;
  options.nodes = static_cast<int>(*detail::env_integer("PET_NNODES", 1, kMaxNodes));
  options.node_rank = static_cast<int>(*detail::env_integer("PET_NODE_RANK", 0, options.nodes - 1));
  if (options.nodes == 1) return;
  const std::optional<std::string> host = detail::env_text("PET_MASTER_ADDR");
  if (!host) refuse("PET_NNODES is set but PET_MASTER_ADDR is not. Set it to node 0's address.");
  options.master_host = *host;
  options.master_port =
      static_cast<int>(detail::env_integer("PET_MASTER_PORT", 1, 65535).value_or(29500));
}

}  // namespace

std::optional<Options> parse_options(int argc, char** argv) {
  Options options;
  std::string master;
  double grace = options.grace.count();

  CLI::App app("Starts the ranks of a job: tutti-run -n N [OPTIONS] PROGRAM [ARG...]", "tutti-run");
  app.set_version_flag("--version", TUTTI_VERSION);
  app.add_option("-n,--nproc-per-node", options.ranks, "Ranks on this node; also -np")
      ->check(CLI::Range(1, kMaxRanks));
  app.add_option("--max-restarts", options.max_restarts, "Start all ranks again after a failure")
      ->check(CLI::Range(0, 1000000));
  app.add_option("--min-ranks", options.min_ranks,
                 "Go on while the job has this many ranks, and restart only lost ones")
      ->envname("TUTTI_MIN_RANKS")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--nnodes", options.nodes, "Nodes in the job; start tutti-run on each")
      ->check(CLI::Range(1, kMaxNodes));
  app.add_option("--node-rank", options.node_rank, "This node's number, from 0")
      ->check(CLI::Range(0, kMaxNodes));
  app.add_option("--master", master, "Where node 0 listens at start-up")->type_name("HOST:PORT");
  app.add_flag("--prefix", options.prefix, "Put [RANK] before each line of output");
  app.add_option("--grace", grace, "Seconds that ranks get to save after a signal (15)");
  app.footer("On several nodes, set TUTTI_TOKEN to the same secret on all of them.");

  // Everything from PROGRAM on belongs to it, whatever it looks like.
  std::vector<const char*> words(argv, argv + argc);
  int own = 1;
  while (own < argc && argv[own][0] == '-' && std::string_view(argv[own]) != "--") {
    if (std::string_view(argv[own]) == "-np") words[own] = "-n";  // As mpirun spells it.
    const CLI::Option* option = app.get_option_no_throw(words[own]);
    own += option != nullptr && option->get_expected_min() > 0 ? 2 : 1;
  }
  own = std::min(own, argc);
  try {
    app.parse(own, words.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    refuse("{}. See tutti-run --help.", error.what());
  }
  if (app.count("-n") == 0) options.ranks = ranks_from_kubeflow();
  if (own < argc && std::string_view(argv[own]) == "--") ++own;
  options.command.assign(argv + own, argv + argc);
  // Not CLI::Range, which lets NaN through.
  if (std::isnan(grace) || grace < 0 || grace > kMaxGrace) {
    refuse("--grace is {}. Give a number of seconds in the range from 0 to {}.", grace, kMaxGrace);
  }
  options.grace = Seconds(grace);

  if (options.command.empty()) refuse("no program is named. Try: tutti-run -n 4 ./train_mlp");
  if (options.node_rank >= options.nodes) {
    refuse("--node-rank is {}. With --nnodes {}, it must be from 0 to {}.", options.node_rank,
           options.nodes, options.nodes - 1);
  }
  if (options.nodes > 1 && (master.empty() || app.count("--node-rank") == 0)) {
    refuse("--nnodes {} needs --node-rank, and --master HOST:PORT with node 0's address.",
           options.nodes);
  }
  if (app.count("--master") > 0) parse_master(master, options);
  options.knows_nodes = app.count("--nnodes") > 0;
  if (!options.knows_nodes && master.empty() && app.count("--node-rank") == 0)
    read_kubeflow_variables(options);
  if (const int size = options.nodes * options.ranks; options.min_ranks > size)
    refuse("--min-ranks is {}, but the job has only {} ranks.", options.min_ranks, size);
  return options;
}

}  // namespace tutti::run
