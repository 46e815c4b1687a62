#include "tests/train_gpt2/fixture.h"

#include <cstdlib>
#include <filesystem>

#include <tutti/nn.h>
#include <tutti/safetensors.h>

#include "examples/train_gpt2/model_files.h"

namespace tutti::test {

TrainGpt2::TrainGpt2() {
  std::filesystem::copy(data_path("gpt2"), scratch.path("tiny"));
  std::filesystem::rename(scratch.path("tiny/ids.npy"), scratch.path("ids.npy"));
}

Words TrainGpt2::command(Words launcher, const std::string& flags) const {
  const char* device = std::getenv("TUTTI_TEST_DEVICE");
  launcher.insert(launcher.end(),
                  {program_path("train_gpt2"), "--device", device != nullptr ? device : "cpu"});
  for (const std::string& word :
       words("--data @ids.npy --seq-len 8 --batch-size 2 " + rate + ' ' + flags)) {
    launcher.push_back(word);
  }
  return launcher;
}

Finished TrainGpt2::train(int ranks, const std::string& flags, const Variables& variables) const {
  Finished finished = run(command(ranks == 1 ? Words{} : tutti_run(ranks), flags), variables);
  EXPECT_EQ(finished.status, 0) << flags << '\n' << finished.err;
  return finished;
}

std::string TrainGpt2::weights(int ranks, const std::string& flags,
                               const Variables& variables) const {
  std::filesystem::remove_all(scratch.path("out"));
  train(ranks, "--output @out " + flags, variables);
  return read_file(scratch.path("out/model.safetensors"));
}

void TrainGpt2::expect_refusal(const std::string& flags, const std::string& cause) const {
  const Finished finished = run(command(tutti_run(2), flags));
  EXPECT_TRUE(finished.status == 1 || finished.status == 2) << flags << ": " << finished.status;
  EXPECT_EQ(count_of(finished.err, cause), 1U) << cause << '\n' << finished.err;
  EXPECT_EQ(finished.out, "") << flags;
}

std::int64_t TrainGpt2::step_in(const std::string& checkpoint) const {
  return SafetensorsFile(scratch.path(checkpoint)).read<std::int64_t>("step").front();
}

std::vector<double> column(const Finished& finished, const std::string& name) {
  std::vector<double> values;
  for (const std::string& line : lines_of(finished.out)) {
    if (count_of(line, '"' + name + '"') > 0) values.push_back(std::stod(json_field(line, name)));
  }
  return values;
}

float logit_error(const std::string& folder, const std::string& recorded) {
  const Config config = read_config(folder).config;
  Gpt2 model(config, stored_weights(folder, config));
  const SafetensorsFile file(recorded);
  const std::vector<std::int64_t> ids = file.read<std::int64_t>("ids");
  const std::vector<float> expected = file.read<float>("logits");
  const nn::NoGrad no_grad;
  return nn::max(nn::abs(model(nn::tensor(ids, file.info("ids").shape)) -
                         nn::tensor(expected, file.info("logits").shape)))
      .item();
}

}  // namespace tutti::test
