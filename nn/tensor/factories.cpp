// Making tensors.
#include <utility>

#include <tutti/random.h>

#include "core/device/device.h"
#include "core/training/random_rank.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

Tensor without_memory(Shape shape, DType dtype, Device device) {
  Tensor tensor;
  TensorState& state = *(Access::state(tensor) = std::make_shared<TensorState>());
  state.dtype = dtype;
  state.numel = count_elements(shape);
  state.strides = row_major_strides(shape);
  state.shape = std::move(shape);
  state.storage = std::make_shared<Storage>();
  state.storage->device = device;
  state.storage->bytes = state.numel * size_of(dtype);
  return tensor;
}

void check_count(ConstView values, const Shape& shape) {
  if (std::cmp_not_equal(values.count(), count_elements(shape))) {
    refuse("{} values do not make a tensor of shape {}", values.count(), shape_text(shape));
  }
  if (values.data() == nullptr && values.count() > 0) refuse("the values are a null pointer");
}

/// The shared generator as it is now, which then moves on by `draws`.
std::mt19937 reserve_draws(std::uint64_t draws) {
  const std::mt19937 start = shared_generator();
  shared_generator().discard(draws);
  return start;
}

std::mt19937 rank_generator() {
  const std::uint64_t bits = tutti::detail::noise_random();
  // A plain seed has 32 bits, and would repeat within a long run.
  std::seed_seq seed{static_cast<std::uint32_t>(bits), static_cast<std::uint32_t>(bits >> 32)};
  return std::mt19937(seed);
}

using Draw = void (*)(std::span<float>, float, float, std::mt19937&);

/// A deferred tensor that `draw` fills from `start`, with the distribution's two parameters.
Tensor drawn(Shape shape, Draw draw, float first, float second, const std::mt19937& start,
             Device device) {
  const auto fill = [=](std::span<float> values) {
    std::mt19937 generator = start;
    draw(values, first, second, generator);
  };
  return deferred(std::move(shape), fill, device);
}

}  // namespace

Tensor empty(Shape shape, DType dtype, Device device) {
  Tensor tensor = without_memory(std::move(shape), dtype, device);
  Storage& storage = *state_of(tensor).storage;
  storage.memory = kernels(device).allocate(storage.bytes);
  return tensor;
}

Tensor zeros(Shape shape, DType dtype, Device device) {
  return full(std::move(shape), 0, dtype, device);
}

Tensor ones(Shape shape, DType dtype, Device device) {
  return full(std::move(shape), 1, dtype, device);
}

Tensor full(Shape shape, double value, DType dtype, Device device) {
  Tensor tensor = empty(std::move(shape), dtype, device);
  fill_into(tensor, value);
  return tensor;
}

Tensor tensor(ConstView values, Shape shape, Device device) {
  check_count(values, shape);
  if (values.device().is_cpu() && !device.is_cpu()) {
    Tensor uploaded = without_memory(std::move(shape), values.dtype(), device);
    state_of(uploaded).storage->memory = tutti::detail::upload(values, device);
    return uploaded;
  }
  Tensor result = empty(std::move(shape), values.dtype(), device);
  tutti::detail::copy(values, memory_of(result));
  return result;
}

Tensor tensor(std::initializer_list<float> values, Shape shape, Device device) {
  return tensor(ConstView(values.begin(), values.size()), std::move(shape), device);
}

Tensor borrow(View memory, Shape shape, std::shared_ptr<void> owner) {
  check_count(memory, shape);
  Tensor tensor = without_memory(std::move(shape), memory.dtype(), memory.device());
  state_of(tensor).storage->memory = std::shared_ptr<void>(std::move(owner), memory.data());
  state_of(tensor).storage->is_exposed = true;
  return tensor;
}

Tensor deferred(Shape shape, std::function<void(std::span<float>)> fill, Device device) {
  if (!fill) refuse("a deferred tensor needs a function that fills it");
  tutti::detail::require_device(device);
  Tensor tensor = without_memory(std::move(shape), DType::Float32, device);
  state_of(tensor).storage->fill = std::move(fill);
  return tensor;
}

Tensor uniform(Shape shape, float low, float high, Device device) {
  const std::mt19937 start = reserve_draws(count_elements(shape));
  return drawn(std::move(shape), fill_uniform, low, high, start, device);
}

Tensor normal(Shape shape, float mean, float deviation, Device device) {
  const std::mt19937 start = reserve_draws(tutti::detail::normal_draws(count_elements(shape)));
  return drawn(std::move(shape), fill_normal, mean, deviation, start, device);
}

Tensor rank_uniform(Shape shape, float low, float high, Device device) {
  return drawn(std::move(shape), fill_uniform, low, high, rank_generator(), device);
}

Tensor rank_normal(Shape shape, float mean, float deviation, Device device) {
  return drawn(std::move(shape), fill_normal, mean, deviation, rank_generator(), device);
}

void release_cached_memory(Device device) { kernels(device).release_cache(); }

}  // namespace tutti::nn
