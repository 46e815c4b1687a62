// Small things that every training loop needs from its group.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <tutti/comm.h>
#include <tutti/export.h>

namespace tutti {

/// Numbers by name, such as "loss" and "accuracy".
using NamedValues = std::map<std::string, double>;

// Collective calls, which give every rank the same result.
/// The mean of all ranks' `value`.
TUTTI_API double mean(const Communicator& world, double value, const CallOptions& options = {});
/// Combines the values of each name. Names that only some ranks have are an error that lists them.
TUTTI_API NamedValues all_reduce(const Communicator& world, const NamedValues& values,
                                 Op op = Op::Mean, const CallOptions& options = {});
/// Whether any rank votes true. For decisions that all must take together, such as stopping early.
TUTTI_API bool any(const Communicator& world, bool vote, const CallOptions& options = {});
/// Whether all ranks vote true.
TUTTI_API bool all(const Communicator& world, bool vote, const CallOptions& options = {});

/// Collective. Runs `function` on rank 0, while the others wait for as long as it takes. If it
/// throws, rank 0 throws that exception and the others an `Error` with its text.
TUTTI_API void on_main(const Communicator& world, const std::function<void()>& function,
                       CallSite site = {});

/// One line on the job: ranks, hosts, backend, devices, launcher and master address.
TUTTI_API std::string describe(const Communicator& world);

/// Means over samples. Each batch counts by its size, so uneven batches and ranks skew nothing.
class TUTTI_API Metrics {
 public:
  explicit Metrics(Communicator world);
  Metrics(Metrics&& other) noexcept;
  Metrics& operator=(Metrics&& other) noexcept;
  ~Metrics();

  /// Records `mean` over a batch of `samples`. An empty batch counts for nothing, even as NaN.
  void add(const std::string& name, double mean, std::size_t samples = 1);
  /// Collective. Each name's mean over all ranks' samples, or NaN where there were none. A rank
  /// need not have added every name.
  NamedValues compute(const CallOptions& options = {}) const;
  /// Forgets what this rank has added.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

enum class LogLevel { Debug, Info, Warning, Error };

/// Options of a `Logger`.
struct LoggerOptions {
  /// Only rank 0 prints debug and info lines. Warnings and errors come from every rank.
  bool main_only = false;
  /// Lines below this level are dropped.
  LogLevel level = LogLevel::Info;
  /// The file descriptor to write to: standard error.
  int descriptor = 2;
};

/// Prints lines such as "[rank 2] warning: text", each in one piece. Any thread may use it.
class TUTTI_API Logger {
 public:
  explicit Logger(const Communicator& world, const LoggerOptions& options = {});

  void log(LogLevel level, std::string_view text) const;
  void debug(std::string_view text) const { log(LogLevel::Debug, text); }
  void info(std::string_view text) const { log(LogLevel::Info, text); }
  void warning(std::string_view text) const { log(LogLevel::Warning, text); }
  void error(std::string_view text) const { log(LogLevel::Error, text); }

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tutti
