// Control over what is recorded for the backward pass, and derivatives of your own.
#pragma once

#include <functional>
#include <vector>

#include <tutti/nn/tensor.h>

namespace tutti::nn {

/// While one lives, this thread's operations record nothing for `backward`.
class [[nodiscard]] TUTTI_API NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool previous_;
};

/// Whether this thread's operations are recorded for `backward`.
TUTTI_API bool is_grad_enabled();

/// Given the gradient of an operation's result, which it must not change, gives that of each input
/// in order, in the input's shape. Gradients are float32. No tensor stands for zeros.
using Backward = std::function<std::vector<Tensor>(const Tensor& gradient)>;

/// An operation with a derivative of the caller's own. Both functions run under `NoGrad`.
TUTTI_API Tensor custom_function(std::vector<Tensor> inputs, const std::function<Tensor()>& forward,
                                 Backward backward);

/// Gives `body(input)`, but frees what was computed on the way, and runs `body` again in `backward`
/// with the same random numbers. The gradients keep their bits. `body` is kept until then, so it
/// must not refer to local variables. Only its result may be used outside it. The second run skips
/// `register_hook`, and skips any write in place to a tensor made outside it. It repeats all other
/// effects.
TUTTI_API Tensor recompute(std::function<Tensor(const Tensor&)> body, const Tensor& input);

}  // namespace tutti::nn
