// tutti-bench: measures and verifies collectives, with nccl-tests' flags and columns.

#include <unistd.h>

#include <algorithm>
#include <new>
#include <optional>

#include "bench/collectives/baseline.h"
#include "bench/collectives/doctor.h"
#include "bench/collectives/report.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/memory_limit.h"
#include "core/base/ranks.h"
#include "core/device/device.h"

namespace tutti::bench {
namespace {

bool is_defined(Op op, DType dtype) {
  const bool is_bitwise = op == Op::And || op == Op::Or || op == Op::Xor;
  return is_float(dtype) ? !is_bitwise : op != Op::Mean;
}

std::vector<Case> cases_of(const Communicator& world, const Options& options, Kind kind) {
  std::vector<Case> cases;
  const auto add = [&](DType dtype, Op op, int root) {
    for (const std::size_t bytes : options.sizes) {
      const Case call = make_case(kind, bytes, dtype, op, root, world.rank(), world.size());
      // Small sizes may round to the same count.
      if (bytes == options.sizes[0] || call.count != cases.back().count) cases.push_back(call);
    }
  };
  const bool has_each_root = !options.root && is_rooted(kind);
  const std::vector<int> roots =
      has_each_root ? detail::all_ranks(world.size()) : std::vector{options.root.value_or(0)};
  for (const DType dtype : options.dtypes) {
    for (const Op op : is_reduction(kind) ? options.ops : std::vector{Op::Sum}) {
      if (!is_defined(op, dtype)) continue;
      for (const int root : roots) add(dtype, op, root);
    }
    if (kind == Kind::Barrier) break;
  }
  if (cases.empty()) {
    detail::refuse("there is no {} of {}. A mean takes floats; and, or and xor take integers.",
                   to_string(options.ops[0]), to_string(options.dtypes[0]));
  }
  return cases;
}

constexpr std::string_view kSmallerSizes = "Choose smaller sizes with -b, -e or --sizes.";

/// Collective. Before the first row, since the kernel would rather kill a rank than refuse it.
void refuse_what_cannot_fit(const Communicator& world, const Options& options) {
  const std::vector<RankInfo> ranks = world.job().ranks;
  const auto neighbours = std::ranges::count(ranks, ranks[world.rank()].host, &RankInfo::host);
  const std::size_t largest = std::ranges::max(options.sizes);
  std::string refusal;
  try {
    for (const Kind kind : options.kinds) {
      const Case call =
          make_case(kind, largest, DType::UInt8, Op::Sum, 0, world.rank(), world.size());
      detail::require_memory(
          static_cast<double>(host_bytes(call, options.method)),
          fmt::format("{} of {} bytes", kind_names()[static_cast<int>(kind)], largest),
          kSmallerSizes, static_cast<int>(neighbours));
    }
  } catch (const Error& error) {
    refusal = detail::cause_of(error);
  }
  for (const std::string& text : world.all_gather_strings(refusal)) {
    if (!text.empty()) detail::refuse("{}", text);
  }
}

/// Returns the number of wrong elements.
std::uint64_t run_cycle(const Communicator& world, const Options& options) {
  Report report(world, options);
  std::uint64_t wrong = 0;
  for (const Kind kind : options.kinds) {
    const std::vector<Case> cases = cases_of(world, options, kind);
    report.begin_table(kind);
    for (const Case& call : cases) {
      const Measurement result = measure(world, call, options.method);
      report.add_row(call, result);
      wrong += result.tutti.wrong.value_or(0);
    }
    report.end_table();
  }
  return wrong;
}

/// Returns the number of wrong elements in the first cycle that has any.
std::uint64_t run_benchmarks(const Communicator& world, Options& options) {
  if (options.root >= world.size()) {
    detail::refuse("-r {} is not one of the job's {} rank(s).", *options.root, world.size());
  }
  if (options.buffers == Buffers::OnJobsDevice) options.method.device = world.device();
  if (options.buffers == Buffers::OnGpu) {
    options.method.device = world.device().is_cpu() ? Device::cuda() : world.device();
    detail::require_device(options.method.device);
  }
  std::unique_ptr<Baseline> baseline;
  if (!options.baseline.empty()) {
    baseline = options.baseline == "mpi" ? mpi_baseline(world) : nccl_baseline(world);
    options.method.baselines = {baseline.get()};
  }
  refuse_what_cannot_fit(world, options);
  std::uint64_t wrong = 0;
  for (std::int64_t cycle = 0; wrong == 0 && (options.cycles == 0 || cycle < options.cycles);
       ++cycle) {
    wrong = run_cycle(world, options);
  }
  if (baseline) baseline->finish();
  return wrong;
}

/// All ranks find the same fault in the command line. One says so, before the others' exit makes
/// the launcher end it.
int refuse_once(const Communicator& world, const Error& error) {
  if (world.is_main()) detail::write_line(STDERR_FILENO, error.what());
  world.close();
  return 2;
}

int run(int argc, char** argv) {
  Options options;
  try {
    options = parse_options(argc, argv);
  } catch (const Error& error) {
    return refuse_once(init(), error);
  }
  if (options.baseline == "mpi") start_mpi();
  const Communicator world = init({.backend = options.backend, .timeout = options.timeout});

  int status = 0;
  try {
    if (!options.help.empty()) {
      print_on_main(world, options.help);
    } else if (options.doctor) {
      run_doctor(world, options.json);
    } else if (const std::uint64_t wrong = run_benchmarks(world, options); wrong > 0) {
      detail::fail(ErrorKind::BadData, "{} elements of the results are wrong.", wrong);
    }
    world.close();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::InvalidArgument) throw;
    status = refuse_once(world, error);
  } catch (const std::bad_alloc&) {
    // The buffers alone fit, but not beside the program and its libraries.
    detail::fail(ErrorKind::Unavailable, "rank {} ran out of memory under the limit of {}. {}",
                 world.rank(), detail::memory_limit().source, kSmallerSizes);
  }
  if (options.baseline == "mpi") finish_mpi();
  return status;
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  return tutti::bench::run(argc, argv);
} catch (const std::exception& error) {
  tutti::detail::write_line(STDERR_FILENO, "tutti: " + tutti::detail::cause_of(error));
  return 1;
}
