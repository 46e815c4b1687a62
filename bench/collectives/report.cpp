#include "bench/collectives/report.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "bench/collectives/baseline.h"
#include "core/base/fail.h"
#include "core/base/log.h"

namespace tutti::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kColumns =
    "{:>12} {:>11} {:>8} {:>7} {:>4} {:>11} {:>7} {:>7} {:>11} "
    "{:>11} {:>6}";
constexpr std::string_view kBaselineColumns = " {:>11} {:>6}";

/// Null where a call cost less than the method resolves, as on a single rank.
Json quotient(double dividend, double divisor) {
  return divisor > 0 ? Json(std::round(dividend / divisor * 1e6) / 1e6) : Json();
}

Json microseconds(double seconds) { return std::round(seconds * 1e9) / 1e3; }

std::string cell(const Json& value) {
  if (value.is_number_float()) {
    const double number = value.get<double>();
    return fmt::format("{:.{}f}", number, number < 1 ? 3 : 2);
  }
  return value.is_null() ? "-" : value.is_string() ? value.get<std::string>() : value.dump();
}

const char* library_of(const Options& options) {
  return options.baseline == "mpi" ? "MPI" : "NCCL";
}

}  // namespace

Report::Report(const Communicator& world, const Options& options)
    : world_(world), options_(options) {
  if (!options.method.baselines.empty()) baseline_ = options.method.baselines[0]->name();
}

void print_on_main(const Communicator& world, const std::string& line) {
  if (!world.is_main()) return;
  errno = detail::write_line(STDOUT_FILENO, line);
  // Who closes the output, or stops reading it, wants no more of it.
  if (errno == 0 || errno == EBADF || errno == EPIPE) return;
  detail::fail_errno("write to standard output", ErrorKind::Io);
}

void Report::begin_table(Kind kind) {
  ratios_.clear();
  if (options_.json) return;
  const Method& method = options_.method;
  print(fmt::format("# {}: {} rank(s) on {} host(s), backend {}, {} buffers on {}{}",
                    kind_names()[static_cast<int>(kind)], world_.size(), world_.job().hosts,
                    world_.backend(), method.shared ? "shared" : "ordinary",
                    to_string(method.device), baseline_.empty() ? "" : ", beside " + baseline_));
  std::string names = fmt::format(kColumns, "size", "count", "type", "redop", "root", "time",
                                  "algbw", "busbw", "median", "p99", "#wrong");
  std::string units = fmt::format(kColumns, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)",
                                  "(GB/s)", "(us)", "(us)", "");
  if (!baseline_.empty()) {
    names += fmt::format(kBaselineColumns, options_.baseline, "ratio");
    units += fmt::format(kBaselineColumns, "(us)", "");
  }
  names[0] = units[0] = '#';
  print(names);
  print(units.erase(units.find_last_not_of(' ') + 1));
}

void Report::add_row(const Case& call, const Measurement& result) {
  const Timing& own = result.tutti;
  const std::size_t bytes = call.count * size_of(call.dtype);
  const double gigabytes = static_cast<double>(bytes) / 1e9;
  Json row = {
      {"collective", kind_names()[static_cast<int>(call.kind)]},
      {"backend", world_.backend()},
      {"world_size", world_.size()},
      {"device", to_string(options_.method.device)},
      {"shared", options_.method.shared},
      {"size", bytes},
      {"count", call.count},
      {"type", to_string(call.dtype)},
      {"op", is_reduction(call.kind) ? Json(to_string(call.op)) : Json()},
      {"root", is_rooted(call.kind) ? Json(call.root) : Json()},
      {"time_us", microseconds(own.time)},
      {"algbw", quotient(gigabytes, own.time)},
      {"busbw", quotient(gigabytes * bus_factor(call.kind, world_.size()), own.time)},
      {"median_us", microseconds(own.median)},
      {"p99_us", microseconds(own.p99)},
      {"wrong", own.wrong ? Json(*own.wrong) : Json()},
  };
  std::string line =
      fmt::format(kColumns, bytes, call.count, cell(row["type"]), cell(row["op"]),
                  cell(row["root"]), cell(row["time_us"]), cell(row["algbw"]), cell(row["busbw"]),
                  cell(row["median_us"]), cell(row["p99_us"]), cell(row["wrong"]));
  if (!result.baselines.empty()) {
    const Timing& peer = result.baselines[0];
    row["baseline"] = baseline_;
    row["baseline_time_us"] = microseconds(peer.time);
    row["baseline_median_us"] = microseconds(peer.median);
    row["baseline_p99_us"] = microseconds(peer.p99);
    row["baseline_wrong"] = peer.wrong ? Json(*peer.wrong) : Json();
    row["ratio"] = quotient(peer.time, own.time);
    line += fmt::format(kBaselineColumns, cell(row["baseline_time_us"]), cell(row["ratio"]));
    if (own.time > 0 && peer.time > 0) ratios_.push_back(peer.time / own.time);
    if (peer.wrong > 0U)
      line += fmt::format("  ({} got {} wrong)", library_of(options_), *peer.wrong);
  }
  print(options_.json ? row.dump() : line);
}

void Report::end_table() {
  if (options_.json || ratios_.size() < 2) return;
  double logarithms = 0;
  for (const double ratio : ratios_) logarithms += std::log(ratio);
  print(fmt::format("# {}'s time over Tutti's: geometric mean {:.2f}, least {:.2f}",
                    library_of(options_),
                    std::exp(logarithms / static_cast<double>(ratios_.size())),
                    *std::min_element(ratios_.begin(), ratios_.end())));
}

}  // namespace tutti::bench
