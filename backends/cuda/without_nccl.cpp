// For builds without NCCL's header.
#include "backends/cuda/nccl_path.h"
#include "core/base/fail.h"

namespace tutti::detail {

int nccl_version() {
  fail(ErrorKind::Unavailable, "this build of Tutti has no NCCL (install it, and build again)");
}

std::unique_ptr<DevicePath> make_nccl_path(Job& /*job*/, const RankMap& /*rank_map*/,
                                           const NcclOptions& /*options*/) {
  return nullptr;
}

}  // namespace tutti::detail
