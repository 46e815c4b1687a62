#include "backends/cuda/nccl_kernels.h"
