#include "bench/collectives/options.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <map>

#include <CLI/CLI.hpp>

#include <tutti/tutti.h>

#include "core/base/fail.h"

namespace tutti::bench {
namespace {

using detail::refuse;

constexpr std::size_t kMaxBytes = std::size_t{1} << 40;
constexpr std::size_t kMaxSizes = 100000;

/// Lower case, without separators, and with nccl-tests' words turned into Tutti's.
std::string normalised(std::string name) {
  static const std::map<std::string, std::string> kSynonyms = {
      {"half", "float16"}, {"float", "float32"},   {"double", "float64"},      {"avg", "mean"},
      {"prod", "product"}, {"bcast", "broadcast"}, {"sendrecv", "sendreceive"}};
  std::erase_if(name, [](char letter) { return letter == '_' || letter == '-'; });
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  if (name.ends_with("perf")) name.resize(name.size() - 4);  // As in all_reduce_perf.
  const auto synonym = kSynonyms.find(name);
  return synonym == kSynonyms.end() ? name : synonym->second;
}

/// The values from the first to `last` that `texts` name; "all" names all.
template <class Enum, class Name>
std::vector<Enum> choose(const std::vector<std::string>& texts, const char* what, Enum last,
                         const Name& name_of) {
  std::vector<Enum> chosen;
  for (const std::string& text : texts) {
    const std::size_t before = chosen.size();
    std::string known;
    for (int index = 0; index <= static_cast<int>(last); ++index) {
      const auto value = static_cast<Enum>(index);
      if (text == "all" || normalised(text) == normalised(name_of(value))) chosen.push_back(value);
      known += name_of(value) + ", ";
    }
    if (chosen.size() == before)
      refuse("there is no {} \"{}\". Choose {}or all.", what, text, known);
  }
  return chosen;
}

std::size_t parse_bytes(const char* flag, const std::string& text) {
  static const std::map<std::string, int> kShifts = {
      {"", 0},    {"b", 0},    {"k", 10}, {"kb", 10}, {"kib", 10}, {"m", 20},
      {"mb", 20}, {"mib", 20}, {"g", 30}, {"gb", 30}, {"gib", 30}};
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto shift = kShifts.find(normalised(end));
  if (error != std::errc{} || shift == kShifts.end() || number > kMaxBytes >> shift->second) {
    refuse("{} is \"{}\". Give a size up to 1024G, such as 8, 64K or 25M.", flag, text);
  }
  return number << shift->second;
}

struct SizeFlags {
  std::string min = "8";
  std::string max = "32M";
  std::string step;
  int factor = 4;
  std::vector<std::string> list;
};

std::vector<std::size_t> sizes_of(const SizeFlags& flags, bool max_is_given) {
  std::vector<std::size_t> sizes;
  sizes.reserve(flags.list.size());
  for (const std::string& text : flags.list) sizes.push_back(parse_bytes("--sizes", text));
  if (!sizes.empty()) return sizes;

  const std::size_t min = parse_bytes("-b", flags.min);
  const std::size_t max = std::max(parse_bytes("-e", flags.max), max_is_given ? 0 : min);
  const std::size_t step = flags.step.empty() ? 0 : parse_bytes("-i", flags.step);
  if (min > max) refuse("-b {} is larger than -e {}.", flags.min, flags.max);
  if (!flags.step.empty() && (step == 0 || (max - min) / step > kMaxSizes)) {
    refuse("-i {} gives more than {} sizes. Take a larger step.", flags.step, kMaxSizes);
  }
  for (std::size_t size = min; size <= max;) {
    sizes.push_back(size);
    size = step > 0 ? size + step : std::max<std::size_t>(size * flags.factor, 1);
  }
  return sizes;
}

/// A flag of nccl-tests that has only its default value here.
struct FixedFlag {
  const char* names = nullptr;
  int value = 0;
  const char* reason = nullptr;
};

constexpr const char* kOneRank =
    "a process is one rank, with one GPU. Start more of them, as with tutti-run -n 8";
constexpr std::array kFixedFlags = {
    FixedFlag{"-g,--ngpus", 1, kOneRank},
    FixedFlag{"-t,--nthreads", 1, kOneRank},
    FixedFlag{"-p,--parallel_init", 0, "a process has only one GPU to start. Leave it out"},
    FixedFlag{"-G,--cudagraph", 0, "tutti-bench captures no graphs. Leave it out"},
    FixedFlag{"-y,--stream_null", 1, "all calls are on the default stream. Leave it out"},
    FixedFlag{"-C,--report_cputime", 0, "all times are the host's already. Leave it out"},
    FixedFlag{"-R,--local_register", 0, "there is no call that registers buffers. Try --shared"},
};

void add_fixed_flags(CLI::App& app) {
  for (const FixedFlag& flag : kFixedFlags) {
    const auto check = [&flag](int value) {
      if (value == flag.value) return;
      refuse("{:.2} {} does not apply: {}.", flag.names, value, flag.reason);
    };
    app.add_option_function<int>(flag.names, check, fmt::format("Only {}", flag.value))
        ->group("Flags of nccl-tests that have one value here");
  }
}

/// With nccl-tests' `-g 1`, people expect the GPU that the job has.
Buffers buffers_of(const CLI::App& app, const std::string& device, const std::string& baseline) {
  if (device.empty() && app.count("-g") > 0 && baseline != "mpi") return Buffers::OnJobsDevice;
  if (!baseline.empty() && (device == "cuda") != (baseline == "nccl")) {
    refuse("--baseline {} needs --device {}.", baseline, device == "cuda" ? "cpu" : "cuda");
  }
  return device == "cuda" ? Buffers::OnGpu : Buffers::OnCpu;
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  Method& method = options.method;
  SizeFlags sizes;
  std::vector<std::string> kinds;
  std::vector<std::string> dtypes = {"float32"};
  std::vector<std::string> ops = {"sum"};
  std::string device;
  std::string root = "0";
  int iterations = 0;
  double timeout = 0;
  const CLI::Range positive(1, 1000000);
  const CLI::Range natural(0, 1000000);

  CLI::App app("Measures Tutti's collectives, under any launcher.", "tutti-bench");
  std::string names;
  for (const std::string_view name : kind_names()) names.append(name).append(", ");
  app.footer("COLLECTIVE: " + names + "or all.\n`tutti-bench doctor` checks the job's set-up.");
  app.add_option("COLLECTIVE", kinds, "What to measure; one or more")->required();
  app.add_option("-b,--minbytes", sizes.min, "Smallest size (8)")->type_name("SIZE");
  app.add_option("-e,--maxbytes", sizes.max, "Largest size (32M)")->type_name("SIZE");
  auto* factor = app.add_option("-f,--stepfactor", sizes.factor, "Factor between sizes (4)");
  factor->check(CLI::Range(2, 1 << 20));
  app.add_option("-i,--stepbytes", sizes.step, "Step between sizes")->excludes(factor);
  app.add_option("--sizes", sizes.list, "A list instead, such as 8,1K,25M")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("-d,--datatype", dtypes, "Element types, or all (float32)")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("-o,--op", ops, "Operations, or all (sum)")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("-r,--root", root, "Root rank, or all (0)")
      ->check(natural | CLI::IsMember({"all"}));
  app.add_option("-n,--iters", iterations, "Calls in each round (4 ms of them)")->check(positive);
  app.add_option("-w,--warmup_iters", method.warm_ups, "Calls before timing (2)")->check(natural);
  app.add_option("-m,--agg_iters", method.calls_in_a_row, "Calls for each write and read (1)")
      ->check(positive);
  app.add_option("-N,--run_cycles", options.cycles, "Runs of all tables; 0 for no end (1)")
      ->check(natural);
  app.add_option("-a,--average", method.across, "0 rank 0's time, 1 mean, 2 least, 3 most (3)")
      ->check(CLI::Range(0, 3));
  app.add_option("-z,--blocking", method.is_blocking, "Wait for the GPU in each iteration (1)");
  app.add_option("-T,--timeout", timeout, "Seconds that a call may wait")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--rounds", method.rounds, "Rounds to take the median of (15)")->check(positive);
  app.add_option("-c,--check", method.check, "Verify the results: 0 or 1 (1)");
  app.add_flag("--shared", method.shared, "Use buffers from Communicator::allocate");
  app.add_option("--device", device, "Where buffers are (cpu)")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--backend", options.backend, "auto, shm, tcp, mpi or nccl");
  app.add_option("--baseline", options.baseline, "Interleave the plain call and print the ratio")
      ->check(CLI::IsMember({"mpi", "nccl"}));
  app.add_flag("--json", options.json, "Print one JSON object for each row");
  app.set_version_flag("--version", tutti_version());
  add_fixed_flags(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    options.help = app.help();
    return options;
  } catch (const CLI::CallForVersion& version) {
    options.help = version.what();
    return options;
  } catch (const CLI::ParseError& error) {
    refuse("{}. See tutti-bench --help.", error.what());
  }

  options.doctor = kinds == std::vector<std::string>{"doctor"};
  if (!options.doctor) {
    options.kinds = choose(kinds, "collective", Kind::Barrier, [](Kind kind) {
      return std::string(kind_names()[static_cast<int>(kind)]);
    });
  }
  options.dtypes = choose(dtypes, "type", DType::Bool, [](DType type) { return to_string(type); });
  options.ops = choose(ops, "operation", Op::Xor, [](Op op) { return to_string(op); });
  options.sizes = sizes_of(sizes, app.count("-e") > 0);
  options.buffers = buffers_of(app, device, options.baseline);
  options.root = root == "all" ? std::nullopt : std::optional(std::stoi(root, nullptr, 0));
  if (timeout > 0) options.timeout = Seconds(timeout);
  if (iterations > 0) method.iterations = iterations;
  return options;
}

}  // namespace tutti::bench
