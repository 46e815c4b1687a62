#include "nn/parallel/virtual_ranks.h"

#include <algorithm>
#include <numeric>

#include <tutti/random.h>

#include "core/training/random_rank.h"
#include "nn/tensor/launch.h"

namespace tutti::nn::detail {
namespace {

/// Changes when a buffer is written or replaced. It holds their storages, so no address recurs.
using BufferVersions = std::vector<std::pair<std::shared_ptr<Storage>, std::uint64_t>>;

BufferVersions buffer_versions(const Module& module) {
  BufferVersions versions;
  for (const NamedTensor& buffer : module.named_buffers()) {
    const std::shared_ptr<Storage>& storage = state_of(buffer.tensor).storage;
    versions.emplace_back(storage, storage->version);
  }
  return versions;
}

Tensor as_tensor(View view) { return borrow(view, {static_cast<std::int64_t>(view.count())}); }

/// Partial sums lie in memory from the tensors' cache.
VirtualMean::Kernels mean_kernels(Device device) {
  return {[device](std::size_t bytes) { return kernels(device).allocate(bytes); },
          [](View left, View right) {
            const Tensor sum = as_tensor(right);
            map_into(sum, MapOp::Add, as_tensor(left), sum);
          },
          [](View view, int count) {
            const Tensor sum = as_tensor(view);
            map_into(sum, MapOp::DivideByScalar, sum, sum, static_cast<float>(count));
          }};
}

}  // namespace

VirtualRanks::VirtualRanks(int count, const Communicator& group, Device device)
    : count_(count), processes_(group.size()), mean_(count, group, device, mean_kernels(device)) {}

VirtualRanks::~VirtualRanks() {
  if (are_on()) tutti::detail::set_virtual_random_rank(std::nullopt);
}

std::vector<int> VirtualRanks::local_ranks() const {
  std::vector<int> ranks(mean_.block().count);
  std::iota(ranks.begin(), ranks.end(), mean_.block().first);
  return ranks;
}

void VirtualRanks::check_all_done() const {
  if (turn_ == 0) return;
  fail(ErrorKind::InvalidState,
       "only {} of this process's {} virtual ranks have run in this step. Make one backward pass "
       "for each of local_ranks().",
       turn_, mean_.block().count);
}

void VirtualRanks::choose_random_stream() const {
  if (!are_on()) return tutti::detail::set_random_rank(mean_.block().first);
  tutti::detail::set_virtual_random_rank(mean_.block().first + turn_);
}

Tensor VirtualRanks::run_forward(const Module& module, bool has_buffers,
                                 const Forward& body) const {
  choose_random_stream();
  const BufferVersions versions = has_buffers ? buffer_versions(module) : BufferVersions();
  const std::mt19937 shared = shared_generator();
  Tensor output = body();
  if (has_buffers && buffer_versions(module) != versions) {
    fail(ErrorKind::InvalidState,
         "the forward pass changed a buffer, so its results would depend on how virtual ranks are "
         "spread over processes. Train this model without virtual ranks.");
  }
  if (shared_generator() != shared) {
    fail(ErrorKind::InvalidState,
         "the forward pass drew from shared_generator(), so its results would depend on how "
         "virtual ranks are spread over processes. Use rank_normal or rank_uniform, or seed a "
         "generator with rank_random().");
  }
  return output;
}

bool VirtualRanks::end_turn(FlatLayout& layout, const std::function<void(Flat&)>& open_gradients) {
  for (std::size_t index = 0; index < layout.flats().size(); ++index) {
    Flat& flat = layout.flats()[index];
    if (!flat.is_trained) continue;
    open_gradients(flat);
    layout.zero_missing_gradients(flat);
    mean_.add(index, turn_, memory_of(flat.gradients));
  }
  const bool is_last = ++turn_ == mean_.block().count;
  used_.resize(layout.parameters().size());
  for (std::size_t index = 0; index < used_.size(); ++index) {
    const bool is_used = used_[index] || layout.parameter(index).has_grad;
    layout.parameter(index).has_grad = is_used && is_last;
    used_[index] = is_used && !is_last;
  }
  if (is_last) turn_ = 0;
  choose_random_stream();
  return is_last;
}

}  // namespace tutti::nn::detail
