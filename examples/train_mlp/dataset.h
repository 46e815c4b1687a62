#pragma once

#include <string>

#include <tutti/comm.h>
#include <tutti/data.h>
#include <tutti/nn/module.h>

#include "examples/train_mlp/flags.h"

struct NamedData : tutti::DataSplits {
  std::string name;
};

/// Collective. --data; or else Fashion-MNIST, if rank 0 has it; or else generated data.
NamedData choose_data(const tutti::Communicator& world, const Flags& flags);

/// Collective. Writes the weights, with what it takes to use them in the file's metadata: the
/// classes, and the mean and deviation of standardized data, as JSON lists.
void save_output(const tutti::Communicator& world, const tutti::nn::Module& model,
                 const tutti::LabelledData& data, const std::string& path);
