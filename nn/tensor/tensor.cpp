// A tensor's properties, and reading and writing its elements.
#include <mutex>
#include <utility>

#include "core/base/log.h"
#include "core/device/device.h"
#include "nn/tensor/launch.h"
#include "nn/tensor/parameter_store.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// Refuses what cannot be written in place, and counts the change. False if it is to be skipped.
bool begin_writing(const Tensor& tensor) {
  const TensorState& state = state_of(tensor);
  check_writable(*state.storage);
  if (state.requires_grad && is_grad_enabled() && !follows_cast(tensor)) {
    fail(ErrorKind::InvalidState,
         "cannot change {} in place, since it requires a gradient. Do it under NoGrad.",
         to_string(tensor));
  }
  for (std::size_t dim = 0; dim < state.shape.size(); ++dim) {
    if (state.numel > 0 && state.shape[dim] > 1 && state.strides[dim] == 0) {
      refuse("cannot change the expanded {} in place: clone() it first", to_string(tensor));
    }
  }
  if (state.storage->birth < replay_start()) return false;
  ++state.storage->version;
  return true;
}

/// `source`, or a copy of it where writing to `target` could change it midway. Also minds the
/// gradient that such a write drops.
Tensor safe_source(const Tensor& target, const Tensor& source) {
  if (source.requires_grad() && is_grad_enabled()) {
    const std::string message =
        fmt::format("an operation in place passes no gradient to {}. Use detach(), or NoGrad.",
                    to_string(source));
    if (!follows_cast(source)) throw Error(ErrorKind::InvalidState, message);
    static std::once_flag warned;
    std::call_once(warned, tutti::detail::log, LogLevel::Warning, message);
  }
  if (is_grad_enabled() && state_of(source).follows_whole) state_of(target).follows_whole = true;
  return state_of(target).storage == state_of(source).storage ? source.clone() : source;
}

}  // namespace

const Shape& Tensor::shape() const { return state_of(*this).shape; }
int Tensor::dim() const { return static_cast<int>(shape().size()); }
std::int64_t Tensor::size(int dim) const { return shape()[resolve_dim(*this, dim)]; }
std::int64_t Tensor::numel() const { return state_of(*this).numel; }
DType Tensor::dtype() const { return state_of(*this).dtype; }
Device Tensor::device() const { return state_of(*this).storage->device; }

bool Tensor::is_contiguous() const {
  const TensorState& state = state_of(*this);
  std::int64_t expected = 1;
  for (std::size_t dim = state.shape.size(); dim-- > 0 && state.numel > 0;) {
    if (state.shape[dim] != 1 && state.strides[dim] != expected) return false;
    expected *= state.shape[dim];
  }
  return true;
}

View Tensor::view() const {
  const View memory = memory_of(*this);
  expose(*state_->storage);
  return memory;
}

ConstView Tensor::const_view() const {
  const ConstView memory = memory_of(*this);
  state_->storage->is_lent = true;
  return memory;
}

void Tensor::copy_to(View destination) const {
  if (std::cmp_not_equal(destination.count(), numel())) {
    refuse("cannot read {} as {} element{}", to_string(*this), destination.count(),
           destination.count() == 1 ? "" : "s");
  }
  before_write(destination);
  tutti::detail::copy(memory_of(dense(*this, destination.dtype(), device())), destination);
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  const Tensor safe = safe_source(*this, source);
  if (begin_writing(*this)) copy_into(*this, safe);
  return *this;
}

const Tensor& Tensor::fill_(double value) const {
  if (begin_writing(*this)) fill_into(*this, value);
  return *this;
}

const Tensor& Tensor::add_(const Tensor& other, float factor) const {
  const Tensor safe = safe_source(*this, other);
  if (begin_writing(*this)) map_into(*this, MapOp::AddScaled, *this, safe, factor);
  return *this;
}

const Tensor& Tensor::mul_(float factor) const {
  if (begin_writing(*this)) map_into(*this, MapOp::MultiplyScalar, *this, *this, factor);
  return *this;
}

Tensor Tensor::whole() const {
  const TensorState& state = state_of(*this);
  Tensor result = read_whole(*this);
  TensorState& copy = state_of(result);
  if (copy.storage != state.storage) copy.storage->is_read_only = true;
  copy.follows_whole = state.requires_grad && is_grad_enabled();
  return result;
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "no tensor";
  return fmt::format("{}{} on {}", to_string(tensor.dtype()), shape_text(tensor.shape()),
                     to_string(tensor.device()));
}

}  // namespace tutti::nn
