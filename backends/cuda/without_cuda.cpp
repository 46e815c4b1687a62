// For builds without CUDA, in which no rank has a GPU.
#include "backends/cuda/staged_path.h"

namespace tutti::detail {

std::unique_ptr<DevicePath> make_staged_path(const RankMap& /*rank_map*/,
                                             const std::string& /*notice*/) {
  return nullptr;
}

}  // namespace tutti::detail
