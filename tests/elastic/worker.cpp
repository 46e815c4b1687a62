// A small elastic trainer that commits faults on request.
//
//   elastic_worker FOLDER [KEY=VALUE]...
//
// It trains for 40 steps. If FOLDER/hold exists, it waits after step 20 until that file is gone.
//
//   model=KIND     "batchnorm" or "sharded"
//   path=1         has FOLDER/saved as its checkpoint, resumes from it, and saves every 10 steps
//   fault=ACTION   "kill", "freeze", "dawdle", "leave", "throw", "return" or "mismatch"
//   in=PLACE       "step", "save", "restore" or "end" (of a generation), "regroup" (microseconds)
//   at=N           which of these
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <thread>

#include <fmt/core.h>

#include <tutti/elastic.h>
#include <tutti/helpers.h>
#include <tutti/nn.h>
#include <tutti/sampler.h>

namespace {

namespace nn = tutti::nn;

constexpr std::int64_t kSteps = 40;
constexpr std::size_t kSamples = 60;

std::string folder;
std::map<std::string, std::string> flags;
bool wants_to_leave = false;

void say(const std::string& line) { std::cout << line + '\n' << std::flush; }

/// True if the body is to return.
bool reach(const std::string& place, std::int64_t number, const tutti::Communicator& world) {
  if (flags["in"] != place || std::stoi(flags["at"]) != number) return false;
  const std::string fault = std::exchange(flags["fault"], "");
  if (fault == "kill") std::raise(SIGKILL);
  if (fault == "freeze") std::raise(SIGSTOP);
  if (fault == "dawdle") std::this_thread::sleep_for(std::chrono::seconds(7));
  if (fault == "throw") throw std::runtime_error("a bug in the program");
  if (fault == "mismatch") world.barrier();
  wants_to_leave |= fault == "leave";
  return fault == "return";
}

void die_in(std::chrono::microseconds delay) {
  std::thread([delay] {
    std::this_thread::sleep_for(delay);
    ::kill(::getpid(), SIGKILL);
  }).detach();
}

std::shared_ptr<nn::Module> make_model() {
  auto model = std::make_shared<nn::Sequential>();
  model->add<nn::Linear>(1, 9);
  if (flags["model"] == "batchnorm") model->add<nn::BatchNorm1d>(9);
  model->add<nn::Dropout>(0.2F);
  model->add<nn::Linear>(9, 1);
  return model;
}

void hold(tutti::Elastic& job, const tutti::Checkpoint& checkpoint) {
  const tutti::Communicator& world = job.world();
  for (bool has_spoken = false; tutti::any(world, std::filesystem::exists(folder + "/hold"));) {
    job.commit(checkpoint);
    if (!std::exchange(has_spoken, true))
      say(fmt::format("holding as rank {} of {}", world.rank(), world.size()));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void train(tutti::Elastic& job) {
  const tutti::Communicator& world = job.world();
  tutti::DistributedSampler sampler(world, kSamples);
  tutti::manual_seed(world, 1);
  nn::DistributedDataParallel model(
      make_model(), world,
      {.shard = flags["model"] == "sharded" ? nn::Shard::Full : nn::Shard::None});
  nn::AdamW optimizer(model.parameters(), {.lr = 0.01});

  std::int64_t step = 0;
  std::vector<std::int64_t> visits(kSamples);
  std::int64_t spare = 0;
  bool is_saving = false;
  tutti::Checkpoint checkpoint = nn::make_checkpoint(world, model, optimizer);
  checkpoint.add("sampler", sampler);
  checkpoint.add("step", step);
  checkpoint.add("visits", visits);
  checkpoint.add_entries("spare", [&] {
    const auto get = [&](tutti::View view) {
      if (view.count() > 0) view.as<std::int64_t>()[0] = spare;
      if (is_saving) reach("save", step, world);
    };
    return std::vector<tutti::CheckpointEntry>{
        {.info = {"", tutti::DType::Int64}, .get = get, .set = [](tutti::ConstView) {}}};
  });

  world.barrier();
  reach("restore", world.job().generation, world);
  const std::string path = flags["path"].empty() ? "" : folder + "/saved";
  if (!job.restore(checkpoint) && !path.empty()) checkpoint.load_if_exists(path);
  say(fmt::format("generation {} begins after step {}", world.job().generation, step));

  while (step < kSteps) {
    std::vector<std::int64_t> visited(kSamples);
    if (step == kSteps / 2) hold(job, checkpoint);
    for (const tutti::IndexBatch& batch : sampler.batches(2)) {
      std::vector<float> inputs;
      for (const std::size_t index : batch.indices) {
        inputs.push_back(static_cast<float>(index) / kSamples);
        ++visited[index];
      }
      if (inputs.size() == 1) inputs.push_back(0);  // BatchNorm needs two.
      const nn::Tensor x = nn::tensor(inputs, {std::ssize(inputs), 1});
      const nn::Tensor loss = nn::mse_loss(model(x), x * x);
      if (reach("step", step, world)) return;
      loss.backward();
      if (!batch.ends_step) continue;

      optimizer.step();
      optimizer.zero_grad();
      world.all_reduce(visited);
      for (std::size_t index = 0; index < kSamples; ++index)
        visits[index] += std::exchange(visited[index], 0);
      is_saving = ++step % 10 == 0 && !path.empty();
      if (is_saving) checkpoint.save(path);
      is_saving = false;
      job.commit(checkpoint);
      if (step % (kSteps / 2) == 0) break;
    }
  }

  std::string bits;
  for (const nn::StateEntry& entry : model.state()) {
    if (entry.dtype != tutti::DType::Float32) continue;
    for (const float value : entry.read().to_vector()) bits += fmt::format("{:a} ", value);
  }
  reach("end", world.job().generation, world);
  say(fmt::format("weights {:x}", std::hash<std::string>()(bits)));
  say(fmt::format("finished as rank {} of {} on {}, {} visits after {} epochs", world.rank(),
                  world.size(), world.backend(), std::ranges::min(visits), sampler.epoch()));
}

void train_until_lost(tutti::Elastic& job) try { train(job); } catch (const tutti::Error&) {
  if (flags["in"] == "regroup") die_in(std::chrono::microseconds(std::stoi(flags["at"])));
  throw;
}

}  // namespace

int main(int argc, char** argv) try {
  folder = argv[1];
  for (const std::string_view flag : std::span(argv + 2, argv + argc))
    flags[std::string(flag.substr(0, flag.find('=')))] = flag.substr(flag.find('=') + 1);
  tutti::Communicator world = tutti::init();
  const bool has_stayed =
      tutti::run_elastic(world, train_until_lost,
                         {.checkpoint_path = flags["path"].empty() ? "" : folder + "/saved",
                          .wants_to_leave = [] { return wants_to_leave; }});
  return has_stayed ? 0 : 3;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
