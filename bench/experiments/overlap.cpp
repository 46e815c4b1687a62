// How much of the gradients' exchange hides behind the backward pass. Prints one JSON object with
// the median seconds of a backward pass in each mode. bench/compare.py runs it over a slow link.
//
//   bench_overlap BATCH ROUNDS

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tutti/nn.h>

#include "bench/mlp.h"

namespace tutti::bench {
namespace {

constexpr int kWidth = 512;
constexpr int kLayers = 16;
constexpr std::size_t kLayerBytes = std::size_t{kWidth} * (kWidth + 1) * sizeof(float);

class Mode {
 public:
  Mode(const char* name, const Communicator& world, const std::optional<nn::DdpOptions>& options)
      : name_(name), model_(make_mlp(std::vector(kLayers + 1, kWidth))) {
    if (options) model_ = std::make_shared<nn::DistributedDataParallel>(model_, world, *options);
  }

  void time_backward(const Communicator& world, const nn::Tensor& batch) {
    model_->zero_grad();
    const nn::Tensor loss = nn::mean((*model_)(batch));
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    loss.backward();
    std::array seconds = {Seconds(std::chrono::steady_clock::now() - start).count()};
    world.all_reduce(seconds, Op::Max);
    seconds_.push_back(seconds[0]);
  }

  /// Without the first pass, which takes the page faults.
  std::string as_json() {
    std::sort(seconds_.begin() + 1, seconds_.end());
    return std::string(",\"") + name_ + "\":" + std::to_string(seconds_[(seconds_.size() + 1) / 2]);
  }

 private:
  const char* name_;
  std::shared_ptr<nn::Module> model_;
  std::vector<double> seconds_;
};

void run(int batch_size, int rounds) {
  const Communicator world = init({.backend = "tcp"});
  const nn::DdpOptions whole = {.bucket_bytes = 2 * kLayers * kLayerBytes};
  const nn::DdpOptions by_layer = {.bucket_bytes = kLayerBytes};
  const nn::DdpOptions halved = {.bucket_bytes = kLayerBytes, .compression = DType::BFloat16};
  std::array modes = {Mode("no_exchange", world, std::nullopt), Mode("one_bucket", world, whole),
                      Mode("buckets", world, by_layer), Mode("buckets_bfloat16", world, halved)};
  const nn::Tensor batch = nn::normal({batch_size, kWidth});
  for (int round = 0; round <= rounds; ++round) {
    for (Mode& mode : modes) mode.time_backward(world, batch);
  }
  std::string text = "{\"gradient_bytes\":" + std::to_string(kLayers * kLayerBytes);
  for (Mode& mode : modes) text += mode.as_json();
  if (world.is_main()) std::cout << text << "}\n";
  world.close();
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: bench_overlap BATCH ROUNDS\n";
    return 2;
  }
  tutti::bench::run(std::stoi(argv[1]), std::max(1, std::stoi(argv[2])));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
