// The CSV that --predict writes.
#pragma once

#include <string>
#include <vector>

#include <tutti/comm.h>

#include "examples/train_mlp/evaluation.h"

/// Collective. Rank 0 writes them to `path`, or if that is empty to standard output.
void write_predictions(const tutti::Communicator& world, const Predictions& predictions,
                       const std::vector<std::string>& classes, const std::string& path);
