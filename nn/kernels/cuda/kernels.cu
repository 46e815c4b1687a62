#include "nn/kernels/cuda/kernels.h"
