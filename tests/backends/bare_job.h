// Ranks with no launcher above them: nobody but Tutti notices a fault or cleans up after it.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <deque>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <tutti/comm.h>

#include "core/base/stopwatch.h"

namespace tutti::test {

using detail::Clock;

std::shared_ptr<void> map_shared_page();

/// A value that the test and all its forked processes see.
template <class T>
class Shared {
 public:
  std::atomic<T>& operator*() const { return *static_cast<std::atomic<T>*>(page_.get()); }

 private:
  std::shared_ptr<void> page_ = map_shared_page();
};

struct Outcome {
  /// The exit code, or 128 plus the signal.
  int status = 0;
  std::optional<Error> error;
  Clock::time_point ended_at;
  std::string log;
};

/// A forked process. The destructor kills it.
class Fork {
 public:
  explicit Fork(const std::function<void()>& body);
  Fork(const Fork&) = delete;
  Fork& operator=(const Fork&) = delete;
  ~Fork();

  pid_t id() const { return id_; }
  bool is_running() const;
  /// Returns once all its threads have stopped.
  void freeze() const;
  Outcome wait();
  void expect_success();
  /// Expects it to end by throwing an error of this kind, which blames `ranks` and holds all
  /// `words`.
  Outcome expect_error(ErrorKind kind, const std::vector<int>& ranks,
                       std::initializer_list<std::string_view> words = {});

 private:
  int report_;
  int log_;
  pid_t id_;
  bool has_ended_ = false;
};

/// A loopback port that nobody else will be given, but on which Tutti can listen.
class FreePort {
 public:
  FreePort();
  FreePort(const FreePort&) = delete;
  FreePort& operator=(const FreePort&) = delete;
  ~FreePort();

  int number() const { return number_; }

 private:
  int socket_;
  int number_;
};

/// For a job on several hosts.
struct Placement {
  /// Moves the new process of a rank to its host.
  std::function<void(int rank)> enter;
  /// The backend that must result.
  std::string backend;
};

class BareJob {
 public:
  using Body = std::function<void(Communicator&)>;

  explicit BareJob(int size, InitOptions options = {}, Placement placement = {});

  InitOptions options_of(int rank) const;
  /// `prepare` runs in the new process, before `init`.
  Fork& start(int rank, const Body& body, const std::function<void(InitOptions&)>& prepare = {});
  void start_all(const Body& body, const std::function<void(InitOptions&)>& prepare = {});
  void expect_success();

  /// The n-th process that was started.
  Fork& operator[](int index) { return forks_[index]; }
  int port() const { return port_.number(); }

 private:
  InitOptions options_;
  Placement placement_;
  FreePort port_;
  std::deque<Fork> forks_;
};

/// A body that checks one all-reduce, large enough to take several chunks.
void sum_ranks(Communicator& world);

}  // namespace tutti::test
