// Eigen's inline functions for AVX2 must not be taken for those of the rest of the program.
#define Eigen TuttiEigenAvx2  // NOLINT(readability-identifier-naming)

#include "nn/kernels/cpu/vector_math_eigen.h"

namespace tutti::nn::detail {
namespace {

struct Avx2Set {};

}  // namespace

constinit const VectorMath kAvx2Math = EigenMath<Avx2Set>::table();

}  // namespace tutti::nn::detail
