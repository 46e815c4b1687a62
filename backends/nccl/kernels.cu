#include "backends/nccl/kernels.h"
