// The models that train_gpt2 reads and writes.
#include <filesystem>
#include <map>

#include <tutti/nn.h>

#include "tests/train_gpt2/fixture.h"

namespace tutti::test {
namespace {

using Tensors = std::map<std::string, nn::Tensor>;

constexpr const char* kTable = "transformer.wte.weight";

class Gpt2Files : public TrainGpt2 {
 protected:
  Gpt2Files() {
    const SafetensorsFile file(data_path("gpt2/model.safetensors"));
    for (const TensorInfo& info : file.tensors()) {
      const std::vector<float> values = file.read<float>(info.name);
      recorded[info.name] = nn::tensor(values, info.shape);
    }
  }

  void store(const Tensors& tensors, const std::string& file = "model.safetensors") const {
    std::vector<NamedView> views;
    for (const auto& [name, tensor] : tensors) views.push_back({name, tensor, tensor.shape()});
    write_safetensors(scratch.path("tiny/" + file), views);
  }

  /// Adds keys to the recorded config. Of a key that comes twice, the later counts.
  void configure(const std::string& keys) const {
    const std::string text = read_file(data_path("gpt2/config.json"));
    scratch.write("tiny/config.json", text.substr(0, text.rfind('}')) + ',' + keys + '}');
  }

  /// The folder "links", whose files lead to those of "tiny".
  void make_links() const {
    std::filesystem::create_directory(scratch.path("links"));
    for (const std::string name : {"config.json", "model.safetensors"}) {
      std::filesystem::create_symlink("../tiny/" + name, scratch.path("links/" + name));
    }
  }

  std::string loaded() const { return weights(2, "--init @tiny --max-steps 0 --shard full"); }

  Tensors recorded;
};

TEST_F(Gpt2Files, LogitsAreThoseRecordedFromTransformers) {
  EXPECT_LT(logit_error(data_path("gpt2"), data_path("gpt2/run.safetensors")), 1e-5);
}

TEST_F(Gpt2Files, EachPublishedLayoutGivesTheSameModel) {
  const std::string expected = loaded();
  EXPECT_EQ(SafetensorsFile(scratch.path("out/model.safetensors")).read<float>("wte.weight"),
            recorded[kTable].to_vector());

  Tensors bare = {{"h.0.attn.bias", nn::ones({1, 1, 12, 12}, DType::Bool)},
                  {"h.0.attn.masked_bias", nn::full({}, -1e4)},
                  {"lm_head.weight", recorded[kTable]}};
  for (const auto& [name, tensor] : recorded) bare[name.substr(name.find('.') + 1)] = tensor;
  store(bare);
  EXPECT_TRUE(loaded() == expected) << "no prefix, masks, and the table under both names";
  bare.erase("wte.weight");
  store(bare);
  EXPECT_TRUE(loaded() == expected) << "the table under the output layer's name";

  std::filesystem::remove(scratch.path("tiny/model.safetensors"));
  const auto middle = std::next(recorded.begin(), 9);
  store({recorded.begin(), middle}, "first");
  store({middle, recorded.end()}, "second");
  std::string map;
  for (const auto& [name, tensor] : recorded) {
    map += fmt::format(R"(,"{}": "{}")", name, name < middle->first ? "first" : "second");
  }
  scratch.write("tiny/model.safetensors.index.json", R"({"weight_map": {)" + map.substr(1) + "}}");
  configure(R"("n_layer": 7, "num_hidden_layers": 2, "activation_function": "gelu_pytorch_tanh")");
  EXPECT_TRUE(loaded() == expected) << "several files, and other names in the config";
}

TEST_F(Gpt2Files, SixteenBitWeightsAreWidenedAndTheTokenizerIsCopied) {
  configure(R"("dtype": "float16")");
  scratch.write("tiny/merges.txt", "a b\n");
  for (const DType type : {DType::Float16, DType::BFloat16}) {
    Tensors narrow;
    for (const auto& [name, tensor] : recorded) narrow[name] = tensor.to(type);
    store(narrow);
    loaded();
    EXPECT_EQ(SafetensorsFile(scratch.path("out/model.safetensors")).read<float>("wte.weight"),
              narrow[kTable].to_vector());
  }
  EXPECT_EQ(count_of(read_file(scratch.path("out/config.json")), R"("dtype": "float32")"), 1U);
  EXPECT_EQ(read_file(scratch.path("out/merges.txt")), "a b\n");
}

TEST_F(Gpt2Files, OnlyAResumedRunMayReplaceItsInit) {
  const std::string flags = "--init @tiny --checkpoint @saved --resume --max-steps 1 ";
  expect_refusal(flags + "--output @tiny/", "Give another --output");
  make_links();
  expect_refusal("--init @links --output @tiny", "Give another --output");
  const std::string expected = weights(1, flags);
  train(1, flags + "--output @tiny");
  EXPECT_TRUE(read_file(scratch.path("tiny/model.safetensors")) == expected);
}

TEST_F(Gpt2Files, LinksInTheOutputAreReplacedAndNotFollowed) {
  make_links();
  train(2, "--init @tiny --max-steps 1 --output @links");
  for (const std::string name : {"config.json", "model.safetensors"}) {
    EXPECT_FALSE(std::filesystem::is_symlink(scratch.path("links/" + name))) << name;
    EXPECT_TRUE(read_file(scratch.path("tiny/" + name)) == read_file(data_path("gpt2/" + name)))
        << name;
  }
}

TEST_F(Gpt2Files, FilesOfAnEarlierModelInTheOutputAreNamed) {
  std::filesystem::create_directory(scratch.path("out"));
  for (const char* name : {"tiny/merges.txt", "out/merges.txt", "out/vocab.json",
                           "out/model.safetensors.index.json"}) {
    scratch.write(name, "{}");
  }
  const std::string out = train(2, "--init @tiny --max-steps 0 --output @out").out;
  EXPECT_EQ(count_of(out, "will not replace: model.safetensors.index.json, vocab.json. "), 1U)
      << out;
}

TEST_F(Gpt2Files, AConfigThatCannotBeHonouredIsRefused) {
  for (const char* key :
       {R"("model_type": "llama")", R"("activation_function": "gelu")",
        R"("scale_attn_weights": false)", R"("scale_attn_by_inverse_layer_idx": true)",
        R"("add_cross_attention": true)", R"("tie_word_embeddings": false)",
        R"("pruned_heads": {"0":[1]})", R"("quantization_config": {"bits":4})", R"("n_layer": 0)",
        R"("n_layer": 18446744073709551615)", R"("n_embd": "12")", R"("layer_norm_epsilon": -1)"}) {
    configure(key);
    expect_refusal("--init @tiny", fmt::format("config.json has {}, but", key));
  }
  const std::map<std::string, std::string> causes = {
      {R"("n_head": 5)", "must be a multiple of n_head"},
      {R"("n_layer": 3)", R"(lacks the tensor "h.2.ln_1.weight")"},
      {R"("n_layer": 1)", "for which its config has no place"},
      {R"("vocab_size": 16000000)", "[37, 12], but its config asks for [16000000, 12]"},
      {R"("n_positions": 7)", "--seq-len is 8, but the model has only 7 positions"},
      {"\xFF", "is not JSON"},
      {R"("a": )" + std::string(100'000, '['), "nested too deeply"}};
  for (const auto& [keys, cause] : causes) {
    configure(keys);
    expect_refusal("--init @tiny", cause);
  }
}

TEST_F(Gpt2Files, WeightsThatDoNotFitAreRefused) {
  const auto refuse_with = [&](const std::string& name, const nn::Tensor& tensor,
                               const std::string& cause) {
    Tensors changed = recorded;
    changed[name] = tensor;
    store(changed);
    expect_refusal("--init @tiny", cause);
  };
  refuse_with("lm_head.weight", recorded[kTable] * 2, "only models that tie the two");
  refuse_with("wte.weight", recorded[kTable], "twice");
  refuse_with(kTable, nn::zeros({37, 12}, DType::Int8), "as int8");
  expect_refusal("--init @tiny/model.safetensors", "give --init the folder");
  expect_refusal("--init @none", "does not exist");

  std::filesystem::resize_file(scratch.path("tiny/model.safetensors"), 5000);
  expect_refusal("--init @tiny", "cut short");
  std::filesystem::remove(scratch.path("tiny/model.safetensors"));
  expect_refusal("--init @tiny", "has neither model.safetensors nor");
  scratch.write("tiny/model.safetensors.index.json", R"({"weight_map": {"a": "../b"}})");
  expect_refusal("--init @tiny", "files in the same folder");
  scratch.write("tiny/model.safetensors.index.json", R"({"weight_map": {"a": "b"}})");
  expect_refusal("--init @tiny", "tiny/b: No such file");
}

}  // namespace
}  // namespace tutti::test
