// Using the model without training it. Both calls are collective, since it may be sharded.
#pragma once

#include <string>

#include "examples/train_gpt2/corpus.h"
#include "examples/train_gpt2/model.h"

/// A text that two validations share only if they take the same tokens, from whichever file.
std::string identify_validation(const Flags& flags, const Samples& samples);

/// The mean over up to --validation-samples, evenly spaced. It is the same on any number of ranks.
double validation_loss(const tutti::Communicator& world, const Flags& flags, Gpt2& model,
                       const Samples& samples, tutti::Device device);

/// --prompt, and --sample more bytes drawn from a model whose ids are bytes.
std::string draw_sample(const Flags& flags, Gpt2& model, tutti::Device device);
