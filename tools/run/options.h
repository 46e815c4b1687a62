#pragma once

#include <optional>
#include <string>
#include <vector>

#include <tutti/options.h>

namespace tutti::run {

struct Options {
  /// On this node.
  int ranks = 1;
  int nodes = 1;
  int node_rank = 0;
  /// Whether `nodes` was given, rather than assumed.
  bool knows_nodes = false;
  std::string master_host = "127.0.0.1";
  /// 0: any free one.
  int master_port = 0;
  int max_restarts = 0;
  /// Above 0, the job is elastic, and a restart is that of one rank.
  int min_ranks = 0;
  /// Between asking the ranks to stop and killing them.
  Seconds grace{15};
  bool prefix = false;
  std::vector<std::string> command;
};

/// Empty if there is nothing to run, as after --help. Throws on a bad command line.
std::optional<Options> parse_options(int argc, char** argv);

}  // namespace tutti::run
