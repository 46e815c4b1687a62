// A small convolutional network on Fashion-MNIST, or on other grey images of 28 x 28 pixels.
//
//   tutti-run -n 2 cnn [DATA [EPOCHS]]

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>

#include <tutti/data.h>
#include <tutti/helpers.h>
#include <tutti/nn.h>

namespace nn = tutti::nn;

namespace {

/// Where Debian's dataset-fashion-mnist puts it.
constexpr const char* kFashionMnist = "/usr/share/datasets/fashion-mnist";
constexpr std::int64_t kSide = 28;
constexpr std::size_t kBatchSize = 64;

std::shared_ptr<nn::Module> make_model(std::int64_t classes) {
  auto model = std::make_shared<nn::Sequential>();
  for (const auto& [in, out] : {std::pair(1, 32), std::pair(32, 64)}) {
    // BatchNorm would cancel a bias.
    model->add<nn::Conv2d>(in, out, 3, nn::Conv2dOptions{.padding = 1}, /*with_bias=*/false);
    model->add<nn::BatchNorm2d>(out);
    model->add<nn::ReLU>();
    model->add<nn::MaxPool2d>(2);
  }
  model->add<nn::Flatten>();
  model->add<nn::Linear>(64 * (kSide / 4) * (kSide / 4), classes);
  return model;
}

nn::Tensor images_of(const tutti::Batch& batch) {
  return nn::borrow(batch.fields[0]).reshape({-1, 1, kSide, kSide});
}

nn::Tensor labels_of(const tutti::Batch& batch) { return nn::borrow(batch.fields[1]); }

/// Each rank tests its share of the images.
double accuracy(nn::DistributedDataParallel& model, const tutti::Dataset& data,
                const tutti::Communicator& world) {
  const nn::NoGrad no_grad;
  model.broadcast_buffers();
  model.eval();
  tutti::DistributedSampler sampler(world, data.size(), {.shuffle = false, .exact = true});
  tutti::Loader loader(data, sampler, {.batch_size = kBatchSize, .device = world.device()});
  tutti::Metrics metrics(world);
  for (const tutti::Batch& batch : loader.batches()) {
    const nn::Tensor hits = nn::eq(nn::argmax(model(images_of(batch))), labels_of(batch));
    metrics.add("accuracy", nn::mean(hits.to(tutti::DType::Float32)).item(), batch.size());
  }
  model.train();
  return metrics.compute().at("accuracy");
}

void train(const tutti::Communicator& world, const std::string& path, long epochs) {
  const tutti::DataSplits data = tutti::read_data(world, path);
  if (data.train.features() != kSide * kSide || !data.test) {
    throw std::runtime_error(path + " must hold training and test images of 28 x 28 pixels");
  }
  tutti::DistributedSampler sampler(world, data.train.size());
  tutti::Loader loader(data.train, sampler, {.batch_size = kBatchSize, .device = world.device()});

  tutti::manual_seed(world, 0);
  const auto module = make_model(std::ssize(data.train.classes()));
  module->to(world.device());
  nn::DistributedDataParallel model(module, world);
  nn::AdamW optimizer(model.parameters());

  for (long epoch = 1; epoch <= epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    for (const tutti::Batch& batch : loader.batches()) {
      optimizer.zero_grad();
      nn::cross_entropy(model(images_of(batch)), labels_of(batch)).backward();
      optimizer.step();
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    const double tested = accuracy(model, *data.test, world);
    if (!world.is_main()) continue;
    std::cout << "epoch " << epoch << ": " << static_cast<int>(data.train.size() / time.count())
              << " samples/s, test accuracy " << tested << '\n'
              << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const long epochs = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 3;
  if (epochs < 1) {
    std::cerr << "EPOCHS is \"" << argv[2] << "\". Give a number above 0.\n";
    return 2;
  }
  const tutti::Communicator world = tutti::init();
  train(world, argc > 1 ? argv[1] : kFashionMnist, epochs);
  world.close();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
