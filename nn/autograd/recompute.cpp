// Activation recomputation. The body's graph is recorded as usual, but the results inside it lose
// their memory. Before the backward pass reaches them, the body runs again, and each takes over the
// memory of its twin. So that pass is the very one that would have run, with the same bits.
#include <optional>
#include <utility>

#include "core/training/random_rank.h"
#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

using Body = std::function<Tensor(const Tensor&)>;

/// While it lives, a body draws the numbers of its first run, and repeats no write in place.
class Replay {
 public:
  explicit Replay(const std::function<void()>& rewind_random)
      : resume_random_(tutti::detail::bookmark_random()),
        outer_start_(std::exchange(replay_start(), next_birth())) {
    rewind_random();
  }
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  ~Replay() {
    replay_start() = outer_start_;
    resume_random_();
  }

 private:
  std::function<void()> resume_random_;
  std::uint64_t outer_start_;
};

/// A body whose first run has been made.
class Segment {
 public:
  Segment(Body body, Tensor input) : body_(std::move(body)), input_(std::move(input)) {}

  Tensor run_and_free() {
    const Tape tape;
    Tensor output = body_(input_);
    if (!needs_gradient(output)) return output;
    for (const std::shared_ptr<Storage>& storage : tape.storages()) {
      // The program may still use an address that it has had.
      const bool frees = storage != state_of(output).storage && !storage->is_exposed &&
                         !storage->is_lent && storage->memory != nullptr;
      results_.push_back({frees ? storage : nullptr, storage->bytes});
      if (!frees) continue;
      storage->memory = nullptr;
      storage->when_absent =
          "this tensor was computed inside recompute, which has freed it. Use only the body's "
          "result outside it, or keep a detach().clone().";
    }
    output_hash_ = hash_of(output);
    return output;
  }

  void restore() const {
    const Replay replay(rewind_random_);
    const Tape tape;
    const Tensor output = body_(input_);
    const auto bytes_of = [](const auto& storage) { return storage->bytes; };
    if (!output.defined() || hash_of(output) != output_hash_ ||
        !std::ranges::equal(tape.storages(), results_, {}, bytes_of, &Result::bytes)) {
      fail(ErrorKind::InvalidState,
           "the body of recompute gave another result when it ran again. All that it reads must "
           "stay as it is until backward, and its random numbers must come from Tutti's streams. "
           "Make scratch tensors inside it: writes to older ones are not repeated.");
    }
    for (std::size_t i = 0; i < results_.size(); ++i) {
      if (const std::shared_ptr<Storage> storage = results_[i].freed.lock()) {
        storage->memory = tape.storages()[i]->memory;
        storage->when_absent.clear();
      }
    }
  }

 private:
  struct Result {
    std::weak_ptr<Storage> freed;
    std::size_t bytes;
  };

  /// A GPU is not waited for.
  static std::optional<std::uint64_t> hash_of(const Tensor& output) {
    if (!output.device().is_cpu()) return {};
    return hash_elements(output);
  }

  Body body_;
  Tensor input_;
  std::function<void()> rewind_random_ = tutti::detail::bookmark_random();
  std::vector<Result> results_;
  std::optional<std::uint64_t> output_hash_;
};

}  // namespace

Tensor recompute(Body body, const Tensor& input) {
  if (!body) refuse("the body of recompute is an empty function");
  if (!is_grad_enabled()) return body(input);
  const auto segment = std::make_shared<Segment>(std::move(body), input);
  Tensor output = segment->run_and_free();
  if (!needs_gradient(output)) return output;
  return record(output.detach(), {output}, [segment](const Tensor& gradient) {
    segment->restore();
    return std::vector{gradient};
  });
}

}  // namespace tutti::nn
