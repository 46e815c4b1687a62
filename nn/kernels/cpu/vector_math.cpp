#include "core/base/cpu.h"
#include "nn/kernels/cpu/vector_math_eigen.h"

namespace tutti::nn::detail {
namespace {

struct BaselineSet {};

}  // namespace

constinit const VectorMath kBaselineMath = EigenMath<BaselineSet>::table();

const VectorMath& vector_math() {
#ifdef __x86_64__
  if (tutti::detail::instruction_set() != tutti::detail::InstructionSet::Baseline) return kAvx2Math;
#endif
  return kBaselineMath;
}

}  // namespace tutti::nn::detail
