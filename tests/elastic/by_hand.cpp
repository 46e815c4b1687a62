#include "tests/elastic/by_hand.h"

#include <filesystem>

#include <fmt/core.h>

namespace tutti::test {

using testing::HasSubstr;

std::string worker_path() { return program_path("tests/elastic/elastic_worker"); }

std::string undisturbed(int ranks) {
  const Scratch folder;
  const Finished plain = run_under(tutti_run(ranks), {worker_path(), folder.path()});
  EXPECT_EQ(plain.status, 0) << plain.err;
  const std::string rest = plain.out.substr(plain.out.find("weights "));
  return rest.substr(0, rest.find('\n') + 1);
}

void await_output(const Process& process, const std::string& words) {
  EXPECT_TRUE(eventually([&] { return process.out().find(words) != std::string::npos; }))
      << '"' << words << "\" is not in: " << process.out() << process.err();
}

ByHand::ByHand(int size, int min_ranks, Variables variables, Words flags)
    : size_(size), variables_(std::move(variables)), flags_(std::move(flags)) {
  variables_.merge(Variables{{"WORLD_SIZE", std::to_string(size)},
                             {"TUTTI_MIN_RANKS", std::to_string(min_ranks)},
                             {"MASTER_PORT", std::to_string(port_.number())},
                             {"TUTTI_TIMEOUT", "100"}});
}

Process& ByHand::start(int rank, const Words& flags, Words before, Variables changes) {
  before.insert(before.end(), {worker_path(), folder_.path()});
  before.insert(before.end(), flags_.begin(), flags_.end());
  before.insert(before.end(), flags.begin(), flags.end());
  changes.insert(variables_.begin(), variables_.end());
  changes["RANK"] = std::to_string(rank);
  return workers_.emplace_back(before, changes);
}

void ByHand::start_all(const std::map<int, Words>& flags) {
  for (int rank = 0; rank < size_; ++rank)
    start(rank, flags.contains(rank) ? flags.at(rank) : Words{});
}

void ByHand::release() const { std::filesystem::remove(folder_.path("hold")); }

void ByHand::await_holding(const std::vector<int>& workers) {
  for (std::size_t rank = 0; rank < workers.size(); ++rank) {
    const Process& worker = workers_.at(workers[rank]);
    const std::string line = fmt::format("holding as rank {} of {}\n", rank, workers.size());
    EXPECT_TRUE(eventually([&] { return worker.out().ends_with(line); }))
        << line << worker.out() << worker.err();
  }
}

void ByHand::expect_finish(const std::vector<int>& workers) {
  std::vector<Finished> ends;
  ends.reserve(workers.size());
  for (const int worker : workers) ends.push_back(workers_.at(worker).wait());
  const std::string weights = undisturbed(size_);
  for (std::size_t rank = 0; rank < workers.size(); ++rank) {
    EXPECT_EQ(ends[rank].status, 0) << ends[rank].err;
    EXPECT_THAT(ends[rank].out, HasSubstr(fmt::format("{}finished as rank {} of {} ", weights, rank,
                                                      workers.size())));
  }
}

void ByHand::expect_failure(const std::vector<int>& workers, const std::string& words) {
  for (const int worker : workers) {
    const Finished finished = workers_.at(worker).wait();
    EXPECT_EQ(finished.status, 1) << "worker " << worker;
    EXPECT_THAT(finished.err, HasSubstr(words)) << "worker " << worker;
  }
}

}  // namespace tutti::test
