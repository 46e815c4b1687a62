// A residual block as a Module of one's own. Run it with: tutti-run -n 2 custom_module

#include <iostream>
#include <memory>

#include <tutti/helpers.h>
#include <tutti/nn.h>
#include <tutti/random.h>

namespace nn = tutti::nn;

namespace {

class Residual : public nn::Module {
 public:
  explicit Residual(int width)
      : inner_(register_module("inner", std::make_shared<nn::Linear>(width, width))),
        gate_(register_parameter("gate", nn::ones({width}))) {}

 protected:
  nn::Tensor forward(const nn::Tensor& x) override { return x + gate_ * nn::tanh((*inner_)(x)); }

 private:
  std::shared_ptr<nn::Linear> inner_;
  nn::Tensor& gate_;
};

}  // namespace

int main() try {
  const tutti::Communicator world = tutti::init();
  tutti::manual_seed(world, 0);
  auto model = std::make_shared<nn::Sequential>();
  model->add<nn::Linear>(2, 16);
  model->add<Residual>(16);
  model->add<nn::Linear>(16, 1);
  nn::DistributedDataParallel parallel(model, world);
  nn::AdamW optimizer(model->parameters(), {.lr = 0.02});

  // The task is to multiply two numbers. All ranks draw the same points, and each takes a slice.
  const nn::Tensor points = nn::uniform({world.size(), 128, 2}, -1, 1).select(0, world.rank());
  const nn::Tensor products = points.slice(1, 0, 1) * points.slice(1, 1, 2);
  float loss = 0;
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    const nn::Tensor error = nn::mse_loss(parallel(points), products);
    error.backward();
    optimizer.step();
    loss = error.item();
  }

  parallel.check_replicas();
  const double mean_loss = tutti::mean(world, loss);
  if (world.is_main()) std::cout << world.size() << " ranks, loss " << mean_loss << '\n';
  world.close();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
