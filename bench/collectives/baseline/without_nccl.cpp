#include "bench/collectives/baseline.h"
#include "core/base/fail.h"

namespace tutti::bench {

std::unique_ptr<Baseline> nccl_baseline(const Communicator& /*world*/) {
  detail::fail(ErrorKind::Unavailable,
               "--baseline nccl needs a build with NCCL. Install it, and configure with "
               "-DTUTTI_WITH_CUDA=ON.");
}

}  // namespace tutti::bench
