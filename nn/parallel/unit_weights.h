#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <tutti/comm.h>

#include "nn/parallel/flat_layout.h"

namespace tutti::nn::detail {

/// Waits for a unit's collective, and explains a mismatch.
void wait_for_unit(Work& work);

/// The weights of a fully sharded model, whose units are whole only while they are held.
///
/// It has no lock. All ranks make the same calls on it in the same order, except in an *extra
/// pass*, which only some make. Those give notice of each gather, and the others mirror it.
class UnitWeights {
 public:
  using UnitList = std::span<const std::size_t>;

  /// Collective. Takes the parameters' memory, and scatters rank 0's values. `layout` has a flat
  /// for each unit, whose calls get the tag of `options` plus its index.
  UnitWeights(FlatLayout& layout, const Communicator& group, const CallOptions& options,
              std::function<bool()> is_extra_pass);

  /// Memory for a whole unit. Units of like size ask for the same size, so that a few cached
  /// blocks serve all of them.
  Tensor workspace(std::int64_t size) const;

  void prefetch(UnitList units);
  /// What was fetched on a wrong guess must not outlast a change of the weights.
  void drop_prefetched();
  /// Holds may nest. Operations on the parameters are recorded in the outermost one's `scope`.
  void hold(UnitList units, const std::shared_ptr<Scope>& scope = {});
  void let_go(UnitList units);
  /// Collective. Ranks that do not make the extra pass spend it in here.
  void end_extra_pass(bool has_made_it);

  /// Rises when a parameter of these held units has been written to, in any way.
  std::uint64_t count_changes(UnitList units);

 private:
  struct Unit {
    int holders = 0;
    Work gather = {};
  };

  CallOptions call(std::size_t unit) const;
  Storage& storage(std::size_t index) const { return *layout_.parameter(index).storage; }
  void scatter(std::size_t unit);
  /// Collective. The unit that the extra pass gathers next, or -1 at its end.
  std::int64_t give_notice(std::int64_t unit);

  FlatLayout& layout_;
  Communicator group_;
  CallOptions options_;
  std::function<bool()> is_extra_pass_;
  std::vector<Unit> units_;
  std::int64_t largest_unit_ = 0;
};

}  // namespace tutti::nn::detail
