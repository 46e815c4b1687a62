#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <locale>
#include <map>
#include <numbers>
#include <sstream>

#include <tutti/random.h>

#include "core/agreement/compare.h"
#include "core/base/fail.h"
#include "core/base/splitmix.h"
#include "core/training/random_rank.h"

namespace tutti {
namespace {

constexpr std::size_t kNormalBlock = 16;

struct Streams {
  std::uint64_t seed = 0;
  std::uint64_t step = 0;
  /// Where each rank's count of draws begins: 0, unless the state was restored within a step.
  std::uint64_t first_draw = 0;
  std::map<int, std::uint64_t> draws = {};
  std::mt19937 shared{0};
};

Streams& streams() {
  static Streams instance;
  return instance;
}

int process_rank = 0;
/// Atomic, since each start of a job sets it.
std::atomic<int> noise_rank = 0;
std::optional<int> virtual_rank;

int current_rank() { return virtual_rank.value_or(process_rank); }

std::uint64_t& draw_count() {
  return streams().draws.try_emplace(current_rank(), streams().first_draw).first->second;
}

std::uint64_t mix(std::uint64_t bits) { return detail::splitmix(bits + detail::kSplitMixStep); }

std::uint64_t draw_as(int rank) {
  return mix(mix(mix(mix(streams().seed) + rank) + streams().step) + draw_count()++);
}

/// Box-Muller, in place, on a block of uniform values.
void make_normal(std::span<float> block, float mean, float deviation) {
  constexpr std::size_t kHalf = kNormalBlock / 2;
  for (std::size_t i = 0; i < kHalf; ++i) {
    const float radius = std::sqrt(-2 * std::log(1 - block[i]));
    const float angle = 2 * std::numbers::pi_v<float> * block[i + kHalf];
    block[i] = radius * std::cos(angle) * deviation + mean;
    block[i + kHalf] = radius * std::sin(angle) * deviation + mean;
  }
}

}  // namespace

void detail::set_random_rank(int rank) { noise_rank = process_rank = rank; }
void detail::set_virtual_random_rank(std::optional<int> rank) { virtual_rank = rank; }
void detail::set_noise_rank(int rank) { noise_rank = rank; }
std::uint64_t detail::noise_random() { return draw_as(virtual_rank.value_or(noise_rank)); }

std::function<void()> detail::bookmark_random() {
  return [then = streams(), rank = virtual_rank] {
    streams() = then;
    virtual_rank = rank;
  };
}

std::uint64_t detail::normal_draws(std::uint64_t count) {
  return count + (count % kNormalBlock == 0 ? 0 : kNormalBlock);
}

void manual_seed(std::uint64_t seed) {
  streams() = {.seed = seed, .shared = std::mt19937(static_cast<std::uint32_t>(seed))};
}

void manual_seed(const Communicator& group, std::uint64_t seed, const CallOptions& options) {
  detail::require_same_lines(group, {std::to_string(seed)}, "the seed",
                             "Pass one seed on all ranks; rank_random() gives each its own stream.",
                             options);
  manual_seed(seed);
  detail::set_random_rank(group.rank());
}

std::mt19937& shared_generator() { return streams().shared; }

void fill_uniform(std::span<float> values, float low, float high, std::mt19937& generator) {
  // In double the product is exact, so this rounds as PyTorch's fused multiply-add does.
  const double step = (high - low) * 0x1p-24;
  for (float& value : values) {
    value = static_cast<float>(static_cast<std::int32_t>(generator() & 0xFFFFFFU) * step + low);
  }
}

void fill_normal(std::span<float> values, float mean, float deviation, std::mt19937& generator) {
  fill_uniform(values, 0, 1, generator);
  for (std::size_t at = 0; at + kNormalBlock <= values.size(); at += kNormalBlock) {
    make_normal(values.subspan(at, kNormalBlock), mean, deviation);
  }
  if (values.size() % kNormalBlock == 0) return;
  // As in PyTorch, a last whole block is drawn afresh and laid over the end.
  std::array<float, kNormalBlock> last{};
  fill_uniform(last, 0, 1, generator);
  make_normal(last, mean, deviation);
  const std::size_t count = std::min(values.size(), kNormalBlock);
  std::ranges::copy(std::span(last).last(count), values.last(count).begin());
}

std::uint64_t rank_random() { return draw_as(current_rank()); }

void next_random_step() {
  ++streams().step;
  streams().first_draw = 0;
  streams().draws.clear();
}

std::string random_state() {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << streams().seed << ' ' << streams().step << ' ' << draw_count() << ' ' << streams().shared;
  return text.str();
}

void set_random_state(const std::string& state) {
  std::istringstream text(state);
  text.imbue(std::locale::classic());
  Streams restored;
  std::string rest;
  if (!(text >> restored.seed >> restored.step >> restored.first_draw >> restored.shared) ||
      text >> rest) {
    detail::fail(ErrorKind::BadData, "this random state is not one that random_state() gave");
  }
  streams() = restored;
}

}  // namespace tutti
