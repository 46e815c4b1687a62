#include <array>
#include <limits>
#include <set>

#include <tutti/helpers.h>

#include "core/agreement/compare.h"
#include "core/agreement/share.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/wire.h"

namespace tutti {

double mean(const Communicator& world, double value, const CallOptions& options) {
  world.all_reduce(View(&value, 1), Op::Mean, options);
  return value;
}

NamedValues all_reduce(const Communicator& world, const NamedValues& values, Op op,
                       const CallOptions& options) {
  std::vector<std::string> names;
  std::vector<double> numbers;
  for (const auto& [name, value] : values) {
    names.push_back('"' + name + '"');
    numbers.push_back(value);
  }
  detail::require_same_items(world, names, "the names of the values to reduce",
                             "Give every rank the same names, or use Metrics.", options);
  world.all_reduce(numbers, op, options);
  NamedValues result = values;
  auto number = numbers.begin();
  for (auto& [name, value] : result) value = *number++;
  return result;
}

bool any(const Communicator& world, bool vote, const CallOptions& options) {
  world.all_reduce(View(&vote, 1), Op::Or, options);
  return vote;
}

bool all(const Communicator& world, bool vote, const CallOptions& options) {
  world.all_reduce(View(&vote, 1), Op::And, options);
  return vote;
}

void on_main(const Communicator& world, const std::function<void()>& function, CallSite site) {
  const CallOptions options = detail::call_for("on_main", site);
  // The others may wait without limit only once rank 0 is known to be here too.
  world.barrier(options);
  detail::DeferredFailure failure;
  if (world.is_main()) failure.attempt(function);
  failure.share(world, detail::without_timeout(options));
}

std::string describe(const Communicator& world) {
  const auto counted = [](std::size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  const JobInfo job = world.job();
  std::set<std::pair<int, int>> gpus;
  for (const RankInfo& rank : job.ranks) {
    if (!rank.device.is_cpu()) gpus.emplace(rank.host, rank.device.index);
  }
  std::string text = fmt::format("{} on {}, backend {}, {}", counted(job.ranks.size(), "rank"),
                                 counted(job.hosts, "host"), job.backend,
                                 gpus.empty() ? "no GPU" : counted(gpus.size(), "GPU"));
  if (job.launcher != "none") text += ", launcher " + job.launcher;
  if (!job.master_address.empty()) text += ", master " + job.master_address;
  return text;
}

struct Metrics::State {
  struct Total {
    double sum = 0;
    double samples = 0;
  };

  Communicator world;
  std::map<std::string, Total> totals;
};

Metrics::Metrics(Communicator world) : state_(new State{std::move(world), {}}) {}
Metrics::Metrics(Metrics&& other) noexcept = default;
Metrics& Metrics::operator=(Metrics&& other) noexcept = default;
Metrics::~Metrics() = default;

void Metrics::add(const std::string& name, double mean, std::size_t samples) {
  State::Total& total = state_->totals[name];
  if (samples == 0) return;
  total.sum += mean * static_cast<double>(samples);
  total.samples += static_cast<double>(samples);
}

NamedValues Metrics::compute(const CallOptions& options) const {
  std::map<std::string, State::Total> totals = state_->totals;
  std::vector<std::string> names;
  names.reserve(totals.size());
  for (const auto& [name, total] : totals) names.push_back(name);
  for (const std::string& list : state_->world.all_gather_strings(detail::pack(names), options)) {
    for (const std::string& name : detail::unpack<std::vector<std::string>>(list)) {
      totals.try_emplace(name);
    }
  }

  std::vector<double> numbers;
  for (const auto& [name, total] : totals)
    numbers.insert(numbers.end(), {total.sum, total.samples});
  state_->world.all_reduce(numbers, Op::Sum, options);

  NamedValues means;
  for (auto pair = numbers.begin(); const auto& [name, total] : totals) {
    means[name] = pair[1] > 0 ? pair[0] / pair[1] : std::numeric_limits<double>::quiet_NaN();
    pair += 2;
  }
  return means;
}

void Metrics::reset() { state_->totals.clear(); }

struct Logger::State {
  int rank;
  LoggerOptions options;
};

Logger::Logger(const Communicator& world, const LoggerOptions& options)
    : state_(std::make_shared<State>(State{world.rank(), options})) {}

void Logger::log(LogLevel level, std::string_view text) const {
  constexpr std::array<std::string_view, 4> kLabels = {"debug: ", "", "warning: ", "error: "};
  const auto& [rank, options] = *state_;
  const bool from_main_only = options.main_only && level < LogLevel::Warning;
  if (level < options.level || (from_main_only && rank != 0)) return;
  const std::string prefix = from_main_only ? "" : fmt::format("[rank {}] ", rank);
  std::string lines = prefix + std::string(kLabels.at(static_cast<int>(level)));
  if (text.ends_with('\n')) text.remove_suffix(1);
  for (const char letter : text) {
    lines += letter;
    if (letter == '\n') lines += prefix;
  }
  detail::write_line(options.descriptor, lines);
}

}  // namespace tutti
