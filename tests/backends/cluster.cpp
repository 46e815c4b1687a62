#include "tests/backends/cluster.h"

#include <fmt/core.h>

#include "tests/support/paths.h"

namespace tutti::test {

using testing::HasSubstr;

std::string probe_path() { return program_path("tests/backends/probe"); }

Variables merged(Variables variables, const Variables& changes) {
  for (const auto& [name, value] : changes) variables[name] = value;
  return variables;
}

void expect_one_job(std::deque<Process>& processes, int size) {
  std::string out;
  for (Process& process : processes) {
    const Finished finished = process.wait();
    EXPECT_EQ(finished.status, 0) << finished.err;
    out += finished.out;
  }
  std::vector<testing::Matcher<std::string>> lines;
  lines.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    lines.push_back(testing::MatchesRegex(
        fmt::format("rank {} of {},.* sum {}", rank, size, size * (size + 1) / 2)));
  }
  EXPECT_THAT(lines_of(out), testing::UnorderedElementsAreArray(lines));
  processes.clear();
}

void expect_alone(const Finished& finished, const testing::Matcher<std::string>& errors) {
  EXPECT_EQ(finished.status, 0);
  EXPECT_THAT(finished.out, HasSubstr("rank 0 of 1,"));
  EXPECT_THAT(finished.err, errors);
}

void expect_refusal(const Finished& finished, const std::string& words) {
  EXPECT_EQ(finished.status, 1) << words;
  EXPECT_THAT(finished.err, HasSubstr(words));
}

void expect_warning(const Process& process, const std::string& words) {
  EXPECT_TRUE(eventually([&] { return process.err().find(words) != std::string::npos; }))
      << '"' << words << "\" is not in: " << process.err();
}

void Cluster::SetUp() {
  if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
  network.emplace(3);
}

Words Cluster::on(int host, Words command) const {
  command.insert(command.begin(), {"nsenter", "--net=" + network->path(host)});
  return command;
}

}  // namespace tutti::test
