// What a model and its options must satisfy to be trained on several ranks.
#pragma once

#include <string>

#include <tutti/nn/parallel.h>

namespace tutti::nn::detail {

/// Collective. Throws on all ranks if they disagree, or if the options cannot be met. In the
/// result, `virtual_ranks` is their number, or 0 if there are none.
DdpOptions check_wrapping(Module& module, const Communicator& group, DdpOptions options,
                          CallSite site);
void check_join(Module& module, const DdpOptions& options);

/// Names the first layer whose passes make collective calls. Empty if there is none.
std::string synchronised_layer(Module& module);

}  // namespace tutti::nn::detail
