#include "tests/train_mlp/fixture.h"

#include <fmt/core.h>

#include <tutti/safetensors.h>

#include "tests/support/paths.h"

namespace tutti::test {

TrainMlp::TrainMlp() {
  std::string table = "a,b,c,kind\n";
  for (int row = 0; row < 50; ++row) {
    table += fmt::format("{},{},{},{:c}\n", row % 3 + row * 7 % 11 / 16.0, row * 5 % 13 / 8.0,
                         row % 3 == 1 ? -1.5 : row / 64.0, "xyz"[row % 3]);
  }
  scratch.write("table.csv", table);
}

Words TrainMlp::command(Words launcher, const std::string& flags) const {
  const Words rest = words("--data @table.csv --hidden 7,5 --batch-size 4 --device cpu " + flags);
  launcher.push_back(program_path("train_mlp"));
  launcher.insert(launcher.end(), rest.begin(), rest.end());
  return launcher;
}

Words TrainMlp::mpirun(int ranks) {
  Words launcher = {"env"};
  for (const auto& [name, value] : mpirun_variables()) {
    launcher.push_back(fmt::format("{}={}", name, value));
  }
  launcher.insert(launcher.end(), {"mpirun", "-np", std::to_string(ranks)});
  return launcher;
}

Finished TrainMlp::train(int ranks, const std::string& flags) const {
  Finished finished = run(command(ranks == 1 ? Words{} : tutti_run(ranks), flags));
  EXPECT_EQ(finished.status, 0) << flags << '\n' << finished.err;
  EXPECT_EQ(count_of(finished.out + finished.err, fmt::format("\n{} rank", ranks)), 1U);
  return finished;
}

std::string TrainMlp::weights(int ranks, const std::string& flags) const {
  scratch.write("weights", "");
  train(ranks, "--output @weights " + flags);
  const SafetensorsFile file(scratch.path("weights"));
  file.verify();
  return read_file(scratch.path("weights"));
}

std::int64_t TrainMlp::step_in(const std::string& checkpoint) const {
  return SafetensorsFile(scratch.path(checkpoint)).read<std::int64_t>("step").front();
}

}  // namespace tutti::test
