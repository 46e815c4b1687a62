#include "nn/cuda/kernels.h"
