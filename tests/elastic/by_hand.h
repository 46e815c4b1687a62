// An elastic job of workers that the test starts itself.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "tests/backends/bare_job.h"
#include "tests/support/launch.h"
#include "tests/support/scratch.h"

namespace tutti::test {

std::string worker_path();
/// The line "weights ..." of an undisturbed run on that many ranks.
std::string undisturbed(int ranks);
/// Waits until a running process has printed `words`.
void await_output(const Process& process, const std::string& words);

class ByHand {
 public:
  /// `variables` and `flags` are those of all workers.
  ByHand(int size, int min_ranks, Variables variables = {}, Words flags = {});

  /// Workers are numbered in the order of their start. `before` goes before the command.
  Process& start(int rank, const Words& flags = {}, Words before = {}, Variables changes = {});
  /// Starts all ranks, some with further flags.
  void start_all(const std::map<int, Words>& flags = {});
  Process& operator[](int worker) { return workers_.at(worker); }

  /// The job stops half way until `release`.
  void hold() const { folder_.write("hold", ""); }
  void release() const;
  /// These workers have stopped there, as the ranks of a job in this order.
  void await_holding(const std::vector<int>& workers);
  /// These workers end well, as the ranks of a job in this order and with the undisturbed weights.
  void expect_finish(const std::vector<int>& workers);
  void expect_failure(const std::vector<int>& workers, const std::string& words);

  const Scratch& folder() const { return folder_; }

 private:
  int size_;
  FreePort port_;
  Variables variables_;
  Words flags_;
  Scratch folder_;
  std::deque<Process> workers_;
};

}  // namespace tutti::test
