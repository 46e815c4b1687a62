// Cutting token files into samples, and dealing those to the ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <tutti/nn/tensor.h>
#include <tutti/sampler.h>

#include "examples/train_gpt2/flags.h"
#include "examples/train_gpt2/token_file.h"

/// The numbers of some samples.
using Indices = std::vector<std::size_t>;

/// The samples in a stretch of a file. Sample i has the tokens from i * length to (i + 1) * length,
/// both included: `length` inputs, and one more as the last target.
struct Samples {
  std::shared_ptr<const TokenFile> file;
  std::size_t first = 0;
  std::size_t tokens = 0;
  std::size_t length = 1;
  std::int64_t vocab = 0;

  std::size_t size() const { return tokens == 0 ? 0 : (tokens - 1) / length; }
  /// Collective, so that all ranks learn of a bad id. Gives [samples, length + 1] for each batch.
  std::vector<tutti::nn::Tensor> read(const tutti::Communicator& world,
                                      const std::vector<Indices>& batches,
                                      tutti::Device device) const;
};

/// Collective. Each rank maps the file, and all get any rank's error.
std::shared_ptr<const TokenFile> open_tokens(const tutti::Communicator& world,
                                             const std::string& path);

struct Corpus {
  Samples train;
  std::optional<Samples> validation = {};
};

/// Collective. Throws if there are too few tokens, ids that are not below `vocab`, or bytes in one
/// file and wider ids in the other.
Corpus make_corpus(const tutti::Communicator& world, const Flags& flags,
                   const std::shared_ptr<const TokenFile>& data, std::int64_t vocab);

/// The samples of one step after another, in the order of PyTorch's `DistributedSampler` with
/// `drop_last`. An epoch ends where too few are left for a whole step.
class StepSampler {
 public:
  /// Collective.
  StepSampler(const tutti::Communicator& world, const Flags& flags, std::size_t samples);

  /// A batch for each of this process's virtual ranks, with the samples of all its passes.
  std::vector<Indices> next();
  std::int64_t steps_per_epoch() const;
  /// The steps that come before the next one, had all been of the present size.
  std::int64_t place() const;
  /// The steps that are left until `end`, which is the place where some epoch ends.
  std::int64_t steps_until(std::int64_t end) const;
  /// For checkpoints. Load it before the first `next`.
  tutti::DistributedSampler& position() { return sampler_; }

 private:
  /// Where the next step begins.
  tutti::SamplerState upcoming() const;

  tutti::DistributedSampler sampler_;
  std::size_t per_rank_;
  std::size_t per_step_;
  std::optional<tutti::Batches<tutti::IndexBatch>> epoch_;
};
