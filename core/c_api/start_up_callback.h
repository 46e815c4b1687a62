#pragma once

#include "core/c_api/boundary.h"

namespace tutti::detail::c_api {

/// The options' callback gathers blocks of one size, as `MPI_Allgather` does. Start-up gathers
/// texts of any length, so each takes two calls: the lengths, and then the padded texts.
AllGather to_all_gather(const tutti_init_options& options);

}  // namespace tutti::detail::c_api
