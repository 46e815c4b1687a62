// A trainer with its own Eigen matrices and its own backward pass. The lines marked "+" are all
// that makes it data-parallel and resumable, and those marked "e" make it elastic.
//
//   tutti-run -n 4 [--min-ranks 2] eigen_trainer CHECKPOINT [EPOCHS]

#include <iostream>
#include <string>

#include <Eigen/Core>

#include <tutti/checkpoint.h>
#include <tutti/elastic.h>
#include <tutti/reducer.h>
#include <tutti/sampler.h>

using Eigen::MatrixXf;

namespace {

constexpr int kSamples = 1536;
constexpr int kFeatures = 8;
constexpr int kHidden = 32;
constexpr int kGlobalBatch = 48;
constexpr float kRate = 0.1F;

void train(const std::string& path, int epochs) {
  // One sample in each column. Eigen's generator starts alike on all ranks.
  const MatrixXf inputs = MatrixXf::Random(kFeatures, kSamples);
  const MatrixXf targets = inputs.row(0).cwiseAbs() - inputs.row(1);
  MatrixXf w1 = MatrixXf::Random(kHidden, kFeatures) * 0.3F;
  MatrixXf w2 = MatrixXf::Random(1, kHidden) * 0.3F;

  tutti::Communicator world = tutti::init();                                               // +
  const int ranks = world.job().full_size;                                                 // e
  tutti::run_elastic(world, [&](tutti::Elastic& job) {                                     // e
    tutti::GradientReducer reducer(world, {{"w1", kHidden * kFeatures}, {"w2", kHidden}},  // +
                                   {.virtual_ranks = ranks});                              // e
    tutti::DistributedSampler sampler(world, kSamples);                                    // +
    tutti::Checkpoint checkpoint(world);                                                   // +
    checkpoint.add("w1", w1);                                                              // +
    checkpoint.add("w2", w2);                                                              // +
    checkpoint.add("sampler", sampler);                                                    // +
    if (!job.restore(checkpoint))                                                          // e
      checkpoint.load_if_exists(path);                                                     // +

    while (sampler.epoch() < epochs) {
      for (const tutti::IndexBatch& batch : sampler.batches(kGlobalBatch / ranks)) {
        const MatrixXf x = inputs(Eigen::indexing::all, batch.indices);
        const MatrixXf hidden = (w1 * x).cwiseMax(0);
        const MatrixXf error =
            (w2 * hidden - targets(Eigen::indexing::all, batch.indices)) / x.cols();

        MatrixXf g2 = error * hidden.transpose();
        reducer.mark_ready(1, tutti::View(g2.data(), g2.size()));  // +
        MatrixXf g1 = (hidden.array() > 0).select(w2.transpose() * error, 0) * x.transpose();
        reducer.mark_ready(0, tutti::View(g1.data(), g1.size()));  // +
        reducer.wait();                                            // +
        if (!batch.ends_step) continue;                            // e
        w1 -= kRate * g1;
        w2 -= kRate * g2;
        job.commit(checkpoint);  // e
      }
      checkpoint.save(path);  // +

      const float loss = (w2 * (w1 * inputs).cwiseMax(0) - targets).squaredNorm() / kSamples;
      if (world.is_main()) std::cout << "epoch " << sampler.epoch() << " loss " << loss << '\n';
    }
  });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::cerr << "usage: eigen_trainer CHECKPOINT [EPOCHS]\n";
    return 2;
  }
  train(argv[1], argc > 2 ? std::stoi(argv[2]) : 10);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
