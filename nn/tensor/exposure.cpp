#include "nn/tensor/exposure.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/hash.h"
#include "core/base/log.h"
#include "core/comm/write_observer.h"
#include "nn/tensor/launch.h"

namespace tutti::nn::detail {
namespace {

constexpr std::int64_t kSampleSize = 1024;
constexpr const char* kHowToWrite =
    "Change a sharded parameter through its module's state(), and its gradient with "
    "register_hook. For a copy of your own, clone() it.";

std::uint64_t hash_memory(const Storage& storage) {
  return tutti::detail::hash_of({static_cast<const char*>(storage.memory.get()), storage.bytes});
}

/// Of at most `kSampleSize` elements, spread evenly.
std::uint64_t hash_sample(const Tensor& tensor) {
  const TensorState& state = state_of(tensor);
  Shape shape = state.shape;
  Shape strides = state.strides;
  while (count_elements(shape) > kSampleSize) {
    const auto longest = std::ranges::max_element(shape);
    *longest = tutti::detail::divide_up(*longest, std::int64_t{2});
    strides[longest - shape.begin()] *= 2;
  }
  return hash_elements(view_of(tensor, std::move(shape), std::move(strides), state.offset));
}

}  // namespace

/// The exposed storages to which a write would do harm. Its lock also guards what storages and
/// saved values note of their exposure.
class Watchlist {
 public:
  /// Never destroyed, since a static tensor may outlive any other static object.
  static Watchlist& instance() {
    static auto* const list = new Watchlist;
    return *list;
  }

  std::mutex mutex;

  void update(Storage& storage) {
    if (!storage.is_exposed) return;
    if (storage.saved.empty() && !storage.is_read_only) return remove(storage);
    const auto begin = reinterpret_cast<std::uintptr_t>(storage.memory.get());
    ranges_[&storage] = {begin, begin + storage.bytes};
    tutti::detail::set_write_observer(before_write);
  }

  void remove(Storage& storage) {
    ranges_.erase(&storage);
    if (ranges_.empty()) tutti::detail::set_write_observer(nullptr);
  }

  void prepare_for_write(ConstView memory) {
    const auto begin = reinterpret_cast<std::uintptr_t>(memory.data());
    const std::uintptr_t end = begin + memory.size_bytes();
    for (const auto& [storage, range] : ranges_) {
      if (std::max(begin, range.begin) >= std::min(end, range.end)) continue;
      check_writable(*storage);
      hash_saved_values(*storage);
    }
  }

  static void hash_saved_values(const Storage& storage) {
    // Sharding may have taken the memory since. The version then fails the graph.
    if (storage.memory == nullptr) return;
    for (SavedValue* saved : storage.saved) {
      if (!saved->hash_ && !saved->is_rescued_) saved->hash_ = hash_elements(saved->value_);
    }
  }

  static void rescue_saved_values(const Storage& storage) {
    for (SavedValue* saved : storage.saved) saved->rescue();
  }

 private:
  struct Range {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
  };

  std::map<Storage*, Range> ranges_;
};

SavedValue::SavedValue(Tensor value, bool is_rescued)
    : value_(std::move(value)), is_rescued_(is_rescued), storage_(state_of(value_).storage) {
  if (storage_->is_exposed) {
    rescue();
    if (!is_rescued && storage_->device.is_cpu()) sample_hash_ = hash_sample(value_);
  }
  Watchlist& list = Watchlist::instance();
  const std::scoped_lock lock(list.mutex);
  place_ = storage_->saved.insert(storage_->saved.end(), this);
  list.update(*storage_);
}

SavedValue::~SavedValue() {
  Watchlist& list = Watchlist::instance();
  const std::scoped_lock lock(list.mutex);
  storage_->saved.erase(place_);
  if (storage_->is_exposed && storage_->saved.empty() && !storage_->is_read_only) {
    list.remove(*storage_);
  }
}

void SavedValue::rescue() {
  TensorState& state = state_of(value_);
  if (!is_rescued_ || state.storage != storage_ || storage_->memory == nullptr) return;
  const Tensor copy = empty(state.shape, state.dtype, storage_->device);
  copy_into(copy, value_);
  state.storage = state_of(copy).storage;
  state.strides = state_of(copy).strides;
  state.offset = 0;
}

bool SavedValue::is_hashed() const {
  if (!storage_->is_exposed) return false;
  const std::scoped_lock lock(Watchlist::instance().mutex);
  return hash_.has_value();
}

bool SavedValue::has_changed() const {
  return (sample_hash_ && *sample_hash_ != hash_sample(value_)) ||
         (is_hashed() && *hash_ != hash_elements(value_));
}

void expose(Storage& storage) {
  Watchlist& list = Watchlist::instance();
  const std::scoped_lock lock(list.mutex);
  storage.is_exposed = true;
  if (storage.is_read_only || !storage.saved.empty()) list.update(storage);
  Watchlist::rescue_saved_values(storage);
  // To hash a GPU's memory would stall every kernel of the program's own.
  if (!storage.device.is_cpu()) return;
  Watchlist::hash_saved_values(storage);
  if ((storage.is_read_only || storage.is_sharded()) && !storage.exposed_hash) {
    storage.exposed_hash = hash_memory(storage);
  }
}

void before_write(ConstView memory) {
  Watchlist& list = Watchlist::instance();
  const std::scoped_lock lock(list.mutex);
  list.prepare_for_write(memory);
}

void before_gradient_write(const Tensor& gradient) {
  Storage& storage = *state_of(gradient).storage;
  const std::scoped_lock lock(Watchlist::instance().mutex);
  if (storage.saved.empty()) return;
  storage.is_exposed = true;
  Watchlist::rescue_saved_values(storage);
  Watchlist::hash_saved_values(storage);
}

void check_writable(const Storage& storage) {
  if (!storage.is_read_only) return;
  fail(ErrorKind::InvalidState,
       "cannot write to a copy from whole() or whole_grad(): the model would not change. {}",
       kHowToWrite);
}

bool take_lost_write(Storage& storage) {
  const std::optional<std::uint64_t> hash = std::exchange(storage.exposed_hash, std::nullopt);
  return hash && *hash != hash_memory(storage);
}

Storage::~Storage() {
  if (!is_read_only || !is_exposed) return;
  {
    Watchlist& list = Watchlist::instance();
    const std::scoped_lock lock(list.mutex);
    list.remove(*this);
  }
  if (!take_lost_write(*this)) return;
  tutti::detail::log(LogLevel::Warning,
                     std::string("a copy from whole() or whole_grad() was written to through its "
                                 "view(), which has not changed the model. ") +
                         kHowToWrite);
}

}  // namespace tutti::nn::detail
