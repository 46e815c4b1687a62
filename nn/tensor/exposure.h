// Noticing writes that go around the tensor's own methods, and so around its version.
//
// A storage is exposed once the program has its address, from `view()` or `borrow`. Having it is
// no write, and a write may leave the same bits, so contents are compared. To keep that out of an
// ordinary step, a value is hashed only when a write has become likely: when a collective or
// `copy_to` is aimed at its memory, or when `view()` is called on the CPU. A plain store through an
// older pointer gives no such sign, and is looked for in a sample of the elements.
//
// All of this may be used from any thread.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>

#include <tutti/nn/tensor.h>

namespace tutti::nn::detail {

struct Storage;

/// A tensor that a node's backward will read, watched for as long as this lives.
class SavedValue {
 public:
  /// With `is_rescued`, the value is copied before a write can reach it, and so never counts as
  /// changed. `value` is pointed at the copy, so it must be a handle that only the node uses.
  explicit SavedValue(Tensor value, bool is_rescued = false);
  SavedValue(const SavedValue&) = delete;
  SavedValue& operator=(const SavedValue&) = delete;
  ~SavedValue();

  const Tensor& value() const { return value_; }
  bool has_changed() const;
  /// Whether a write has become likely, and may still be under way.
  bool is_hashed() const;

 private:
  friend class Watchlist;

  void rescue();

  Tensor value_;
  bool is_rescued_;
  /// The value's own changes when its module moves to another device.
  std::shared_ptr<Storage> storage_;
  std::list<SavedValue*>::iterator place_;
  std::optional<std::uint64_t> sample_hash_;
  std::optional<std::uint64_t> hash_;
};

/// Notes that the program gets the address of `storage`, and may write to it.
void expose(Storage& storage);
/// Notes that the library is about to write to `memory` for the program. Throws if it is read-only.
void before_write(ConstView memory);
/// Notes that the library is about to write to a leaf's `gradient`. A graph may use that as a
/// value, but no version can tell: a model's gradients share their storage.
void before_gradient_write(const Tensor& gradient);
void check_writable(const Storage& storage);
/// For a read-only storage or a sharded parameter's, whose memory is about to go: whether it has
/// changed since it was exposed. Then forgets that.
bool take_lost_write(Storage& storage);

}  // namespace tutti::nn::detail
