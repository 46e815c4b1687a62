#pragma once

#include <cstdint>
#include <optional>

#include <tutti/nn/tensor.h>

namespace tutti::nn::detail {

/// `indices` as contiguous int64. Where that needs no waiting, checks that they are below `limit`,
/// or are `ignored`. `what` names one in messages.
Tensor checked_indices(const Tensor& indices, std::int64_t limit, const char* what,
                       std::optional<std::int64_t> ignored = {});

}  // namespace tutti::nn::detail
