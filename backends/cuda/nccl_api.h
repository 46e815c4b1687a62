// NCCL's function table.
#pragma once

#include <nccl.h>

#include "core/device/cuda/library.h"

namespace tutti::detail {

struct Nccl {
  gpu::Library library{"libnccl.so.2", TUTTI_NCCL_LIBRARY_DIR};

  TUTTI_IMPORT(ncclGetVersion);
  TUTTI_IMPORT(ncclGetErrorString);
  TUTTI_IMPORT(ncclGetLastError);
  TUTTI_IMPORT(ncclGetUniqueId);
  TUTTI_IMPORT(ncclCommInitRankConfig);
  TUTTI_IMPORT(ncclCommGetAsyncError);
  TUTTI_IMPORT(ncclCommFinalize);
  TUTTI_IMPORT(ncclCommDestroy);
  TUTTI_IMPORT(ncclCommAbort);
  TUTTI_IMPORT(ncclGroupStart);
  TUTTI_IMPORT(ncclGroupEnd);
  TUTTI_IMPORT(ncclSend);
  TUTTI_IMPORT(ncclRecv);
  TUTTI_IMPORT(ncclAllReduce);
  TUTTI_IMPORT(ncclReduce);
  TUTTI_IMPORT(ncclReduceScatter);
  TUTTI_IMPORT(ncclBroadcast);
  TUTTI_IMPORT(ncclAllGather);
};

/// Loads NCCL on first use. Throws `ErrorKind::Unavailable` if it is missing or too old.
const Nccl& nccl();

/// Throws unless `result` is success, or still in progress.
void check(ncclResult_t result);

ncclUniqueId make_nccl_id();

}  // namespace tutti::detail
