// Tensors, autograd, layers, optimizers and data-parallel training.
#pragma once

#include <tutti/comm.h>
#include <tutti/nn/autograd.h>
#include <tutti/nn/checkpoint.h>
#include <tutti/nn/conv.h>
#include <tutti/nn/layers.h>
#include <tutti/nn/module.h>
#include <tutti/nn/ops.h>
#include <tutti/nn/optim.h>
#include <tutti/nn/parallel.h>
#include <tutti/nn/tensor.h>
#include <tutti/random.h>
