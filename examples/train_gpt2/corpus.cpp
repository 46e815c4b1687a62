#include "examples/train_gpt2/corpus.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include <tutti/helpers.h>

#include "examples/trainer/job.h"

namespace nn = tutti::nn;
using tutti::Communicator;

namespace {

/// Shuffling more samples in PyTorch's order would take a table of over 64 MiB on each rank.
constexpr std::size_t kMostShuffledByTable = std::size_t{1} << 24;

void check_same_kind(const TokenFile& data, const TokenFile& validation) {
  if (data.holds_bytes() == validation.holds_bytes()) return;
  const auto [bytes, ids] =
      data.holds_bytes() ? std::pair(&data, &validation) : std::pair(&validation, &data);
  throw std::runtime_error(fmt::format(
      "{} holds bytes, but {} holds wider ids, so the validation loss would mean nothing. Give "
      "--data and --validation-data both as text, or both as ids from text_to_ids.py.",
      bytes->path(), ids->path()));
}

void check_enough(const Corpus& corpus, const Flags& flags, int ranks) {
  const Samples& train = corpus.train;
  // As a double, the product cannot wrap.
  const double needed = static_cast<double>(flags.batch_size) * flags.accumulate * ranks;
  if (static_cast<double>(train.size()) < needed) {
    throw std::runtime_error(fmt::format(
        "{} has too few tokens: {} to train on, but one step of {:.0f} samples takes {:.0f}. Give "
        "more data, or lower {}--seq-len, --batch-size, --accumulate or the number of ranks.",
        train.file->path(), train.tokens, needed, needed * train.length + 1,
        flags.validation > 0 ? "--validation, " : ""));
  }
  if (corpus.validation && corpus.validation->size() == 0) {
    throw std::runtime_error(
        fmt::format("{} has too few tokens: {} to validate on, but one sample takes {}. {}, or "
                    "lower --seq-len.",
                    corpus.validation->file->path(), corpus.validation->tokens, train.length + 1,
                    flags.validation > 0 ? "Raise --validation" : "Give more data"));
  }
}

}  // namespace

std::vector<nn::Tensor> Samples::read(const Communicator& world,
                                      const std::vector<Indices>& batches,
                                      tutti::Device device) const {
  std::vector<nn::Tensor> tensors;
  on_all(world, [&] {
    for (const Indices& batch : batches) {
      std::vector<std::int64_t> ids(batch.size() * (length + 1));
      for (std::size_t row = 0; row < batch.size(); ++row) {
        file->read(first + batch[row] * length,
                   std::span(ids).subspan(row * (length + 1), length + 1), vocab);
      }
      tensors.push_back(
          nn::tensor(ids, {std::ssize(batch), static_cast<std::int64_t>(length + 1)}, device));
    }
  });
  return tensors;
}

std::shared_ptr<const TokenFile> open_tokens(const Communicator& world, const std::string& path) {
  std::shared_ptr<const TokenFile> file;
  on_all(world, [&] { file = std::make_shared<const TokenFile>(path); });
  const std::string size = std::to_string(file->size());
  if (std::ranges::count(world.all_gather_strings(size), size) != world.size()) {
    throw std::runtime_error(path +
                             " differs in length between ranks. Give all hosts the same file.");
  }
  return file;
}

Corpus make_corpus(const Communicator& world, const Flags& flags,
                   const std::shared_ptr<const TokenFile>& data, std::int64_t vocab) {
  const auto all_of = [&](const std::shared_ptr<const TokenFile>& file) {
    tutti::on_main(world, [&] { file->check_ids(vocab); });
    return Samples{file, 0, file->size(), flags.seq_len, vocab};
  };
  Corpus corpus{all_of(data)};
  if (!flags.validation_data.empty()) {
    const std::shared_ptr<const TokenFile> file = open_tokens(world, flags.validation_data);
    check_same_kind(*data, *file);
    corpus.validation = all_of(file);
  } else if (flags.validation > 0) {
    const auto held_out = static_cast<std::size_t>(flags.validation * data->size());
    corpus.train.tokens -= held_out;
    corpus.validation = {data, corpus.train.tokens, held_out, flags.seq_len, vocab};
  }
  check_enough(corpus, flags, std::max(flags.virtual_ranks, world.size()));
  return corpus;
}

StepSampler::StepSampler(const Communicator& world, const Flags& flags, std::size_t samples)
    : sampler_(world, samples,
               {.seed = flags.seed,
                .drop_last = true,
                .constant_memory = samples > kMostShuffledByTable,
                .virtual_ranks = flags.virtual_ranks}),
      per_rank_(flags.batch_size * flags.accumulate),
      per_step_(per_rank_ * std::max(flags.virtual_ranks, world.size())) {}

tutti::SamplerState StepSampler::upcoming() const {
  const tutti::SamplerState state = sampler_.state();
  if (sampler_.size() - state.cursor >= per_step_) return state;
  return {.seed = state.seed, .epoch = state.epoch + 1};
}

std::vector<Indices> StepSampler::next() {
  if (const tutti::SamplerState state = upcoming(); state != sampler_.state()) {
    epoch_.reset();
    sampler_.set_state(state);
  }
  if (!epoch_) epoch_ = sampler_.batches(per_rank_);
  std::vector<Indices> batches;
  for (const tutti::IndexBatch& batch : *epoch_) {
    batches.emplace_back(batch.indices.begin(), batch.indices.end());
    if (batch.ends_step) break;
  }
  return batches;
}

std::int64_t StepSampler::steps_per_epoch() const {
  return static_cast<std::int64_t>(sampler_.size() / per_step_);
}

std::int64_t StepSampler::place() const {
  return place_of(upcoming(), steps_per_epoch(), per_step_);
}

std::int64_t StepSampler::steps_until(std::int64_t end) const {
  const tutti::SamplerState state = upcoming();
  const auto in_this_epoch =
      static_cast<std::int64_t>((sampler_.size() - state.cursor) / per_step_);
  return std::max<std::int64_t>(in_this_epoch + end - (state.epoch + 1) * steps_per_epoch(), 0);
}
