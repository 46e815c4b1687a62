#include "backends/cuda/nccl_api.h"

#include <string_view>

#include "core/base/fail.h"

namespace tutti::detail {

const Nccl& nccl() {
  static const Nccl& table = *new Nccl;
  return table;
}

void check(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const char* last = nccl().ncclGetLastError(nullptr);
  const std::string_view detail = last != nullptr ? last : "";
  fail(ErrorKind::System, "NCCL failed: {}{}{}. NCCL_DEBUG=WARN prints more.",
       nccl().ncclGetErrorString(result), detail.empty() ? "" : ": ", detail);
}

ncclUniqueId make_nccl_id() {
  ncclUniqueId id{};
  check(nccl().ncclGetUniqueId(&id));
  return id;
}

}  // namespace tutti::detail
