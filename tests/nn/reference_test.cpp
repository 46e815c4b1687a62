// Repeats seven runs of PyTorch's DistributedDataParallel, from the files that recorded them. The
// recipes are here; inputs, initial weights and results come from the files.
#include <optional>

#include <fmt/core.h>

#include <tutti/safetensors.h>

#include "core/base/environment.h"
#include "tests/nn/support.h"
#include "tests/support/paths.h"

namespace tutti::test {
namespace {

using namespace nn;

constexpr float kTolerance = 2e-5F;
constexpr std::int64_t kFeatures = 13;
constexpr std::int64_t kHidden = 7;
constexpr std::int64_t kClasses = 5;
constexpr std::int64_t kVocabulary = 11;

struct Recipe {
  std::string name;
  int ranks = 2;
  std::function<std::shared_ptr<Module>()> model = {};
  std::function<std::unique_ptr<Optimizer>(const std::vector<Tensor>&)> optimizer = {};
  Schedule schedule = constant_schedule();
  std::optional<float> max_norm = {};
  Tensor (*loss)(const Tensor&, const Tensor&, Reduction) = cross_entropy;
  bool joins = false;
};

template <class Kind, class Options>
auto optimizer_of(Options options) {
  return [=](const std::vector<Tensor>& parameters) {
    return std::make_unique<Kind>(parameters, options);
  };
}

std::shared_ptr<Module> between_linears(const std::vector<std::shared_ptr<Module>>& middle,
                                        bool first_has_bias = true) {
  auto model = std::make_shared<Sequential>();
  model->add<Linear>(kFeatures, kHidden, first_has_bias);
  for (const std::shared_ptr<Module>& module : middle) model->append(module);
  model->add<Linear>(kHidden, kClasses);
  return model;
}

std::shared_ptr<Module> plain_model() { return between_linears({std::make_shared<ReLU>()}); }

class Replay {
 public:
  /// Reading the gradients makes a sharded step unfused, so `reads_gradients` can be turned off.
  Replay(const Recipe& recipe, const Communicator& world, Shard shard, bool reads_gradients)
      : recipe_(recipe),
        file_(tutti::detail::env_text("TUTTI_REFERENCE_DIR").value_or(data_path("reference")) +
              '/' + recipe.name + ".safetensors"),
        own_(fmt::format("rank{}/", world.rank())),
        device_(device_of(world)),
        reads_gradients_(reads_gradients),
        ddp_(initial_model(world), world, {.shard = shard, .is_unit = is_branching}),
        optimizer_(recipe.optimizer(ddp_.parameters())),
        scheduler_(*optimizer_, recipe.schedule) {
    EXPECT_TRUE(file_.contains(fmt::format("rank{}/input", world.size() - 1)));
    EXPECT_FALSE(file_.contains(fmt::format("rank{}/input", world.size())));
  }

  void run() {
    const auto loop = [this] {
      const std::int64_t steps = file_.info(own_ + "input").shape[0];
      for (std::int64_t step = 0; step < steps; ++step) run_step(step);
    };
    if (recipe_.joins) {
      ddp_.join(*optimizer_, loop);
    } else {
      loop();
    }
    expect(own_ + "loss", tensor(losses_, file_.info(own_ + "loss").shape));
    if (recipe_.max_norm) expect("grad_norm", tensor(norms_, {std::ssize(norms_)}));
    check_final_state();
    ddp_.check_replicas();
  }

 private:
  static bool is_branching(const std::string& /*name*/, const Module& module) {
    return dynamic_cast<const TwoHeads*>(&module) != nullptr;
  }

  /// Only rank 0 starts as recorded: wrapping must bring the others in line.
  std::shared_ptr<Module> initial_model(const Communicator& world) const {
    manual_seed(world.rank());
    std::shared_ptr<Module> model = recipe_.model();
    model->to(device_);
    for (const StateEntry& entry : world.is_main() ? model->state() : std::vector<StateEntry>()) {
      entry.write(recorded("init/" + entry.name));
    }
    return model;
  }

  Tensor recorded(const std::string& name) const {
    Tensor value = empty(file_.info(name).shape, file_.info(name).dtype);
    file_.read(name, value);
    return value;
  }

  void expect(const std::string& name, const Tensor& actual) const {
    EXPECT_TRUE(is_close(actual, recorded(name), is_float(actual.dtype()) ? kTolerance : 0))
        << name;
  }

  Tensor output_of(const Tensor& input, std::int64_t step) {
    auto* two_heads = dynamic_cast<TwoHeads*>(&ddp_.module());
    if (two_heads == nullptr) return ddp_(input);
    return two_heads->run(input, recorded(own_ + "head").select(0, step).item<std::size_t>());
  }

  void run_step(std::int64_t step) {
    const Tensor inputs = recorded(own_ + "input").select(0, step).to(device_);
    const Tensor targets = recorded(own_ + "target").select(0, step).to(device_);
    const std::int64_t micro_batches = inputs.size(0);
    const auto run_micro_batch = [&](std::int64_t index) {
      const Tensor loss = recipe_.loss(output_of(inputs.select(0, index), step),
                                       targets.select(0, index), Reduction::Mean);
      (loss / static_cast<float>(micro_batches)).backward();
      losses_.push_back(loss.item());
    };
    optimizer_->zero_grad();
    for (std::int64_t index = 0; index + 1 < micro_batches; ++index) {
      const auto paused = ddp_.no_sync();
      run_micro_batch(index);
    }
    run_micro_batch(micro_batches - 1);

    if (reads_gradients_) check_gradients(step);
    if (recipe_.max_norm)
      norms_.push_back(clip_grad_norm(ddp_.parameters(), *recipe_.max_norm).item());
    EXPECT_NEAR(optimizer_->lr(), recorded("lr").select(0, step).item<double>(), 1e-12);
    optimizer_->step();
    scheduler_.step();
  }

  void check_gradients(std::int64_t step) const {
    for (const auto& [name, parameter] : ddp_.named_parameters()) {
      const std::string key = fmt::format("grad/{}/{}", step, name);
      const Tensor gradient = parameter.whole_grad();
      EXPECT_EQ(gradient.defined(), file_.contains(key)) << key;
      if (gradient.defined()) expect(key, gradient);
    }
  }

  /// Every recorded tensor must have its counterpart.
  void check_final_state() const {
    std::map<std::string, Tensor> ours;
    for (const StateEntry& entry : ddp_.state()) {
      const std::string key = "final/" + entry.name;
      ours[file_.contains(own_ + key) ? own_ + key : key] = entry.read();
    }
    // PyTorch leaves each rank of a join its own optimizer state. All of ours take the last one's.
    const std::string optimizer_prefix = recipe_.joins ? "rank1/optim/" : "optim/";
    for (const StateEntry& entry : optimizer_->state(ddp_)) {
      ours[optimizer_prefix + entry.name] = entry.read();
    }
    int compared = 0;
    for (const TensorInfo& info : file_.tensors()) {
      const std::string& key = info.name;
      const bool is_shared = key.starts_with("final/") && !file_.contains(own_ + key);
      if (is_shared || key.starts_with(own_ + "final/") || key.starts_with(optimizer_prefix)) {
        ASSERT_TRUE(ours.contains(key)) << key;
        expect(key, ours[key]);
        ++compared;
      }
    }
    EXPECT_GE(compared, std::ssize(ddp_.state()));
  }

  const Recipe& recipe_;
  SafetensorsFile file_;
  std::string own_;
  Device device_;
  bool reads_gradients_;
  DistributedDataParallel ddp_;
  std::unique_ptr<Optimizer> optimizer_;
  Scheduler scheduler_;
  std::vector<float> losses_;
  std::vector<float> norms_;
};

void replay(const Recipe& recipe) {
  on_ranks(recipe.ranks, [&](Communicator& world) {
    Replay(recipe, world, Shard::None, true).run();
    if (recipe.joins) return;
    for (const auto& [shard, reads_gradients] :
         {std::pair(Shard::Optimizer, true), {Shard::Optimizer, false}, {Shard::Full, true}}) {
      SCOPED_TRACE(shard == Shard::Full ? "Shard::Full" : "Shard::Optimizer");
      Replay(recipe, world, shard, reads_gradients).run();
    }
  });
}

TEST(Reference, Sgd) {
  replay({.name = "a_sgd",
          .model = plain_model,
          .optimizer = optimizer_of<SGD>(
              SgdOptions{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01, .nesterov = true}),
          .schedule = step_schedule(3, 0.5)});
}

TEST(Reference, AdamWWithClipping) {
  replay({.name = "b_adamw_clip",
          .ranks = 3,
          .model =
              [] {
                return between_linears(
                    {std::make_shared<GELU>(), std::make_shared<LayerNorm>(kHidden)});
              },
          .optimizer = optimizer_of<AdamW>(
              AdamOptions{.lr = 0.02, .beta1 = 0.8, .beta2 = 0.95, .weight_decay = 0.1}),
          .schedule = cosine_schedule(8, 0.001),
          .max_norm = 0.9F});
}

TEST(Reference, NoSync) {
  replay({.name = "c_no_sync",
          .model = plain_model,
          .optimizer = optimizer_of<Adam>(AdamOptions{.lr = 0.01, .weight_decay = 0.01}),
          .loss = mse_loss});
}

TEST(Reference, BatchNorm) {
  replay({.name = "d_batchnorm",
          .model =
              [] {
                return between_linears(
                    {std::make_shared<BatchNorm1d>(kHidden), std::make_shared<ReLU>()}, false);
              },
          .optimizer = optimizer_of<SGD>(SgdOptions{.lr = 0.1})});
}

TEST(Reference, UnusedParameters) {
  replay({.name = "e_unused",
          .model = [] { return std::make_shared<TwoHeads>(kFeatures, kHidden, kClasses); },
          .optimizer = optimizer_of<AdamW>(AdamOptions{.lr = 0.01, .weight_decay = 0.1})});
}

TEST(Reference, TiedParameters) {
  const auto tied = [] {
    auto model = std::make_shared<Sequential>();
    const auto embedding = model->add<Embedding>(kVocabulary, kHidden);
    model->add<Linear>(kHidden, kHidden);
    model->add<ReLU>();
    model->add<Linear>(kHidden, kVocabulary)->weight = embedding->weight;
    return model;
  };
  replay({.name = "f_tied",
          .ranks = 4,
          .model = tied,
          .optimizer = optimizer_of<SGD>(SgdOptions{.lr = 0.1, .momentum = 0.9})});
}

TEST(Reference, Join) {
  replay({.name = "g_join",
          .ranks = 3,
          .model = plain_model,
          .optimizer = optimizer_of<SGD>(SgdOptions{.lr = 0.1, .momentum = 0.9}),
          .joins = true});
}

}  // namespace
}  // namespace tutti::test
