// Saving and restoring the state of a job.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <tutti/comm.h>
#include <tutti/export.h>
#include <tutti/safetensors.h>

namespace tutti {

namespace detail {
class Contents;
}  // namespace detail

/// One whole tensor of an object's state. Set `data`, or else `get` and `set`. The functions take
/// CPU memory of `info`'s type and size, and all ranks call them in the same order.
struct CheckpointEntry {
  TensorInfo info = {};
  /// Where every rank keeps the tensor, on any device.
  View data = {};
  /// Fills the view on rank 0; elsewhere it is empty. May make collective calls. But
  /// `Elastic::commit` has each rank fill a view on its own, unless the state is sharded.
  std::function<void(View)> get = {};
  /// Takes the loaded value, on every rank.
  std::function<void(ConstView)> set = {};
  /// Optional. Sees the file's value before anything is loaded, and throws to refuse it.
  std::function<void(ConstView)> check = {};
  /// Optional. Runs at the end of a load that had this tensor, when all else is loaded too.
  std::function<void()> on_loaded = {};
  /// Entries with the same non-null address, type and shape are names of one tied tensor. A file
  /// needs only one of them, and is refused if they differ.
  const void* identity = nullptr;
  /// What the program chooses and a load must not change, such as an optimizer's options. They are
  /// saved as metadata, with keys named like entries, and a load warns of those that differ.
  Metadata settings = {};
};

/// Options of `Checkpoint::save`.
struct SaveOptions {
  /// Refuse a NaN or an infinity in any tensor, and keep the old file.
  bool require_finite = false;
  CallSite site = {};
  /// Store a tied tensor under its first name alone, as Python's `load_model` needs.
  bool store_tied_once = false;
};

/// The names that `allow_missing` and `allow_extra` have let pass in a load.
struct LoadReport {
  /// What was added to the checkpoint, but is not in the file.
  std::vector<std::string> missing = {};
  /// What is in the file, but was not added.
  std::vector<std::string> extra = {};
};

/// Options of `Checkpoint::load`.
struct LoadOptions {
  /// Leave as it is whatever the file lacks.
  bool allow_missing = false;
  /// Ignore the file's other tensors.
  bool allow_extra = false;
  CallSite site = {};
  /// Each rank that passes a report gets it filled. If rank 0 passes none, it prints the names as a
  /// warning.
  LoadReport* report = nullptr;
};

/// A list of things that are saved and loaded together, as one safetensors file. It refers to
/// them, so they must outlive it. All ranks add the same names and make the same calls; rank 0
/// alone touches the file, its values are the ones saved, and its errors are thrown on every rank.
class TUTTI_API Checkpoint {
 public:
  explicit Checkpoint(Communicator world);
  Checkpoint(Checkpoint&& other) noexcept;
  Checkpoint& operator=(Checkpoint&& other) noexcept;
  ~Checkpoint();

  /// Memory on any device. With no shape, one element is a scalar and more are a vector.
  void add(const std::string& name, View data, const std::vector<std::int64_t>& shape = {});
  /// UTF-8 text of any length, kept in the file's metadata.
  void add(const std::string& name, std::string& text);

  /// A number; an array with `data()` and `size()`; or a tensor, a model, a sampler or any
  /// other type for which `checkpoint_entries(object)` gives a `std::vector<CheckpointEntry>`.
  /// Such entries are named "name/entry", or just "entry" where `name` is empty.
  template <class T>
  void add(const std::string& name, T& object) {
    if constexpr (requires { checkpoint_entries(object); }) {
      add_entries(name, [&object] { return checkpoint_entries(object); });
    } else if constexpr (std::is_same_v<std::remove_const_t<T>, View>) {
      add(name, object, {});
    } else if constexpr (Element<T>) {
      add(name, View(&object, 1), {});
    } else if constexpr (std::is_constructible_v<View, T&>) {
      add_array(name, [&object] { return View(object); });
    } else {
      add_array(name, [&object] { return View(object.data(), object.size()); });
    }
  }

  /// The entries that `list` gives at each save or load, named as above.
  void add_entries(const std::string& name, std::function<std::vector<CheckpointEntry>()> list);
  /// The streams of <tutti/random.h>, as the text "random_state".
  void add_random_state();

  /// Collective. Replaces `path` in one step, holding one tensor at a time.
  void save(const std::string& path, const SaveOptions& options = {}) const;
  /// Collective. Changes nothing unless the file is whole and all names and shapes fit. Floats
  /// convert to the type that was added.
  void load(const std::string& path, const LoadOptions& options = {}) const;
  /// As `load`, but returns false if there is no such file.
  bool load_if_exists(const std::string& path, const LoadOptions& options = {}) const;
  /// Collective. Throws if `save` could not write what is added now to `path`, and leaves that file
  /// as it is: for use before a long run.
  void check_writable(const std::string& path, CallSite site = {}) const;

 private:
  friend class Elastic;
  const detail::Contents& contents() const;
  void add_array(const std::string& name, std::function<View()> view);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tutti
