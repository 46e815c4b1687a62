#include <atomic>

#include <tutti/nn/ops.h>

#include "core/base/fail.h"

namespace tutti::nn {
namespace {

std::atomic<Precision> chosen_precision = Precision::Float32;

}  // namespace

void set_matmul_precision(Precision precision) {
  if (precision < Precision::Float32 || precision > Precision::BFloat16) {
    tutti::detail::refuse("{} is no precision: give Precision::Float32, TF32 or BFloat16",
                          static_cast<int>(precision));
  }
  chosen_precision = precision;
}

Precision matmul_precision() { return chosen_precision; }

}  // namespace tutti::nn
