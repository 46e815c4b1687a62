#include "nn/parallel/checks.h"

#include <unordered_set>

#include "core/agreement/compare.h"
#include "core/training/compression.h"
#include "core/training/virtual_ranks.h"
#include "nn/modules/module_state.h"

namespace tutti::nn::detail {
namespace {

std::string describe(const NamedTensor& named) {
  const Tensor& tensor = named.tensor;
  return fmt::format("{} {}{} on {}", named.name, to_string(tensor.dtype()),
                     shape_text(tensor.shape()), tensor.device().is_cpu() ? "cpu" : "cuda");
}

void check_same_model(const Module& module, const Communicator& group, CallSite site) {
  std::vector<std::string> lines;
  for (const NamedTensor& parameter : module.named_parameters()) {
    lines.push_back(describe(parameter) + (parameter.tensor.requires_grad() ? "" : ", frozen"));
  }
  for (const NamedTensor& buffer : module.named_buffers()) lines.push_back(describe(buffer));
  tutti::detail::require_same_lines(group, lines, "the model",
                                    "Every rank must build the same model.", {.site = site});
}

void check_same_options(const DdpOptions& options, const Communicator& group, CallSite site) {
  const char* const shards[] = {"None", "Optimizer", "Full"};
  tutti::detail::require_same_lines(
      group,
      {fmt::format("shard {}", shards[static_cast<int>(options.shard)]),
       fmt::format("virtual_ranks {}", options.virtual_ranks),
       fmt::format("bucket_bytes {}", options.bucket_bytes),
       fmt::format("broadcast_buffers {}", options.broadcast_buffers),
       fmt::format("find_unused_parameters {}", options.find_unused_parameters),
       fmt::format("static_graph {}", options.static_graph),
       fmt::format("compression {}", options.compression ? to_string(*options.compression) : "off"),
       fmt::format("comm_hook {}", options.comm_hook ? "set" : "unset")},
      "DdpOptions", "Every rank must pass the same options.", {.site = site});
}

void check_parameters(Module& module) {
  module.for_each_module([](const std::string&, const Module& part) {
    if (Access::state(part).around_forward)
      refuse("the model, or a part of it, is already wrapped");
  });
  const std::vector<NamedTensor> parameters = module.named_parameters();
  std::unordered_set<const Storage*> storages;
  for (const auto& [name, tensor] : parameters) {
    const TensorState& state = state_of(tensor);
    if (state.store != nullptr) refuse("{} already belongs to a wrapped model", name);
    if (state.dtype != DType::Float32 || state.node != nullptr || !fills_storage(tensor) ||
        !storages.insert(state.storage.get()).second) {
      refuse(
          "{} must be a float32 tensor with elements of its own. To tie two parameters, assign "
          "the one itself to the other.",
          name);
    }
    if (tensor.device() != parameters.front().tensor.device()) {
      refuse("{} is on {}, but {} on {}. Move the whole model with to().", name,
             to_string(tensor.device()), parameters.front().name,
             to_string(parameters.front().tensor.device()));
    }
  }
}

/// Names the first layer that trains on the statistics of a batch.
std::string find_batch_statistics(Module& module, bool only_synchronised) {
  std::string found;
  module.for_each_module([&](const std::string& name, const Module& part) {
    const std::optional<BatchStatistics>& statistics = Access::state(part).batch_statistics;
    if (found.empty() && statistics && (statistics->is_synchronised || !only_synchronised)) {
      found = fmt::format("{} \"{}\"", statistics->layer, name);
    }
  });
  return found;
}

/// Why the model cannot have virtual ranks, or nothing.
std::string obstacle_to_virtual_ranks(Module& module, const DdpOptions& options) {
  if (const std::string layer = find_batch_statistics(module, false); !layer.empty()) {
    return fmt::format(
        "virtual ranks cannot train {}: its statistics would depend on the number of processes. "
        "LayerNorm has none",
        layer);
  }
  if (!options.compression && !options.comm_hook) return {};
  return "virtual ranks allow no compression or comm_hook: it would act on each process's sum, "
         "which depends on the number of processes";
}

int settle_virtual_ranks(Module& module, const Communicator& group, const DdpOptions& options) {
  const int given = options.virtual_ranks;
  const std::string obstacle = given == DdpOptions::kNoVirtualRanks
                                   ? "the model is wrapped without virtual ranks"
                                   : obstacle_to_virtual_ranks(module, options);
  if (given == 0 || given == DdpOptions::kNoVirtualRanks) {
    if (!obstacle.empty()) tutti::detail::forgo_virtual_ranks(group, obstacle);
    return *tutti::detail::default_virtual_ranks(group);
  }
  tutti::detail::check_virtual_ranks(given, group.size());
  if (!obstacle.empty()) refuse("{}", obstacle);
  return given;
}

}  // namespace

DdpOptions check_wrapping(Module& module, const Communicator& group, DdpOptions options,
                          CallSite site) {
  check_same_model(module, group, site);
  check_same_options(options, group, site);
  check_parameters(module);
  tutti::detail::check_compression(options.compression, options.comm_hook);
  options.virtual_ranks = settle_virtual_ranks(module, group, options);
  return options;
}

void check_join(Module& module, const DdpOptions& options) {
  if (options.shard != Shard::None) {
    refuse(
        "join does not work with sharding: a rank that is done would leave its shard behind. "
        "Use Shard::None, or give all ranks as many steps.");
  }
  if (options.virtual_ranks != 0) {
    refuse("join does not work with virtual ranks. Give all of them as many steps.");
  }
  if (const std::string layer = synchronised_layer(module); !layer.empty()) {
    refuse(
        "join does not work with the synchronised {}: a rank that is done cannot mirror its "
        "collectives. Give all ranks as many steps.",
        layer);
  }
}

std::string synchronised_layer(Module& module) { return find_batch_statistics(module, true); }

}  // namespace tutti::nn::detail
