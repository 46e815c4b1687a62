#include <optional>

#include <tutti/checkpoint.h>
#include <tutti/random.h>

#include "core/agreement/compare.h"
#include "core/agreement/share.h"
#include "core/base/fail.h"
#include "core/base/file.h"
#include "core/checkpoint/chunks.h"
#include "core/checkpoint/contents.h"
#include "core/checkpoint/fit.h"
#include "core/checkpoint/header.h"
#include "core/checkpoint/writer.h"
#include "core/comm/group.h"

namespace tutti {

using namespace detail;

namespace {

using Entries = Contents::Entries;
using Text = Contents::Text;
using Texts = Contents::Texts;

CheckpointEntry entry_of(const std::string& name, View data,
                         const std::vector<std::int64_t>& shape) {
  return {.info = info_of(name, data, shape), .data = data};
}

/// Whether all ranks are here. Calling from rank 0 alone is the usual mistake, so it is named.
void meet(const Communicator& world, const CallOptions& options) {
  try {
    world.barrier(options);
  } catch (const Error& error) {
    throw Error(
        error.kind(),
        cause_of(error) +
            "\nEvery rank must save or load a checkpoint, though only rank 0 uses the file.",
        error.ranks());
  }
}

void keep_first_names(Entries& entries) {
  const std::vector<std::size_t> firsts = first_names(entries);
  Entries kept;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    if (firsts[index] == index) kept.push_back(std::move(entries[index]));
  }
  entries = std::move(kept);
}

/// One load, seen from any rank. Only rank 0 has the file.
class Loading {
 public:
  Loading(Communicator world, const CallOptions& call)
      : world_(std::move(world)), call_(without_timeout(call)) {}

  /// Reads the whole file once, so that damage shows before anything has changed.
  Fit open(const std::string& path, Entries& entries, const Texts& texts,
           const LoadOptions& options) {
    std::vector<char> present(entries.size());
    Fit fit;
    on_rank_0([&] {
      file_.emplace(path);
      std::vector<std::string> text_names;
      text_names.reserve(texts.size());
      for (const auto& [name, text] : texts) text_names.push_back(name);
      fit = require_fit(*file_, path, entries, text_names, options);
      file_->verify();
      std::ranges::transform(entries, present.begin(),
                             [&](const auto& entry) { return file_->contains(entry.info.name); });
    });
    world_.broadcast(present, 0, call_);
    Entries kept;
    for (std::size_t index = 0; index < entries.size(); ++index) {
      if (present[index] != 0) kept.push_back(std::move(entries[index]));
    }
    entries = std::move(kept);
    fit.names = {broadcast_strings(world_, fit.names.missing, call_),
                 broadcast_strings(world_, fit.names.extra, call_)};
    return fit;
  }

  /// Hands the file's value of `info` to `take`, on every rank.
  void deliver(const TensorInfo& info, const std::function<void(ConstView)>& take) {
    const HostArray whole(info.count(), info.dtype);
    fill(info, whole.view());
    failure_.attempt([&] { take(whole.view()); });
  }

  void fill(const TensorInfo& info, View output) {
    on_rank_0([&] { file_->read(info.name, output); });
    world_.broadcast(output, 0, call_);
  }

  /// Hands the file's value of each text to that text's `take`, on every rank.
  void deliver(const Texts& texts, std::function<void(const std::string&)> Text::* take) {
    std::vector<std::string> pairs;
    for (const auto& [name, text] : texts) {
      if (!(text.*take) || !file_ || !file_->metadata().contains(name)) continue;
      pairs.insert(pairs.end(), {name, file_->metadata().at(name)});
    }
    pairs = broadcast_strings(world_, pairs, call_);
    for (std::size_t at = 0; at + 1 < pairs.size(); at += 2) {
      failure_.attempt([&] { (texts.at(pairs[at]).*take)(pairs[at + 1]); });
    }
  }

  void finish(const Entries& entries) {
    for (const CheckpointEntry& entry : entries) {
      if (entry.on_loaded) failure_.attempt(entry.on_loaded);
    }
    share_failure();
  }

  void share_failure() const { failure_.share(world_, call_); }

 private:
  void on_rank_0(const std::function<void()>& function) {
    if (world_.is_main()) failure_.attempt(function);
    share_failure();
  }

  Communicator world_;
  CallOptions call_;
  DeferredFailure failure_;
  std::optional<SafetensorsFile> file_;
};

}  // namespace

struct Checkpoint::State {
  Communicator world;
  Contents contents = {};

  int generation() const { return Access::group(world)->info().generation; }

  /// Collective. What the added objects hold now.
  Entries list_entries(const CallOptions& call) const {
    Entries entries;
    DeferredFailure failure;
    failure.attempt([&] { entries = contents.entries(); });
    failure.share(world, call);
    return entries;
  }

  /// Collective. The same, once all ranks are here and agree on it.
  Entries gather_entries(const CallOptions& call) const {
    meet(world, call);
    Entries entries = list_entries(call);
    const std::vector<std::size_t> firsts = first_names(entries);
    std::vector<std::string> items;
    for (std::size_t index = 0; index < entries.size(); ++index) {
      const TensorInfo& info = entries[index].info;
      items.push_back(info.name + ' ' + type_and_shape(info));
      if (firsts[index] != index) items.back() += " tied to " + entries[firsts[index]].info.name;
    }
    for (const auto& [name, text] : contents.texts()) items.push_back(name + " text");
    require_same_items(world, items, "what the checkpoint holds",
                       "Add the same things on every rank, in the same order.", call);
    return entries;
  }
};

Checkpoint::Checkpoint(Communicator world) : state_(new State{std::move(world)}) {}
Checkpoint::Checkpoint(Checkpoint&& other) noexcept = default;
Checkpoint& Checkpoint::operator=(Checkpoint&& other) noexcept = default;
Checkpoint::~Checkpoint() = default;

const Contents& Checkpoint::contents() const { return state_->contents; }

void Checkpoint::add(const std::string& name, View data, const std::vector<std::int64_t>& shape) {
  state_->contents.add([entry = entry_of(name, data, shape)] { return Entries{entry}; });
}

void Checkpoint::add(const std::string& name, std::string& text) {
  state_->contents.add(
      name, {[&text] { return text; }, [&text](const auto& value) { text = value; }, {}});
}

void Checkpoint::add_random_state() {
  const auto try_out = [](const std::string& value) {
    const std::string before = random_state();
    set_random_state(value);
    set_random_state(before);
  };
  state_->contents.add("random_state", {random_state, set_random_state, try_out});
}

void Checkpoint::add_array(const std::string& name, std::function<View()> view) {
  state_->contents.add([name, view = std::move(view)] {
    const View data = view();
    return Entries{entry_of(name, data, {static_cast<std::int64_t>(data.count())})};
  });
}

void Checkpoint::add_entries(const std::string& name, std::function<Entries()> list) {
  state_->contents.add([name, list = std::move(list)] {
    Entries entries = list();
    if (name.empty()) return entries;
    const auto within = [&](const std::string& part) {
      return part.empty() ? name : name + '/' + part;
    };
    for (CheckpointEntry& entry : entries) {
      entry.info.name = within(entry.info.name);
      for (const auto& [key, value] : std::exchange(entry.settings, {})) {
        entry.settings[within(key)] = value;
      }
    }
    return entries;
  });
}

void Checkpoint::save(const std::string& path, const SaveOptions& options) const {
  const Communicator& world = state_->world;
  const CallOptions call = call_for("Checkpoint::save", options.site);
  Entries entries = state_->gather_entries(call);
  if (options.store_tied_once) keep_first_names(entries);

  DeferredFailure failure;
  std::optional<SafetensorsWriter> writer;
  const auto on_rank_0 = [&](const std::function<void()>& function) {
    if (world.is_main()) failure.attempt(function);
  };
  on_rank_0([&] {
    writer.emplace(path, infos_of(entries), state_->contents.metadata_for(entries),
                   options.require_finite, state_->generation());
  });
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const CheckpointEntry& entry = entries[index];
    if (!entry.get) {
      on_rank_0([&] { writer->write(index, entry.data); });
      continue;
    }
    const HostArray whole(world.is_main() ? entry.info.count() : 0, entry.info.dtype);
    // `get` may be collective: all ranks enter it or none, and none times out on a slow disk.
    failure.share(world, without_timeout(call));
    failure.attempt([&] { entry.get(whole.view()); });
    on_rank_0([&] { writer->write(index, whole.view()); });
  }
  failure.share(world, without_timeout(call));
  // A frozen rank can finish one call after the others have gone on without it, but not two. So if
  // it gets past these, its file was there before theirs, and `AtomicFile` removes it.
  if (Access::group(world)->job()->settings().info.min_ranks > 0)
    world.barrier(without_timeout(call));
  on_rank_0([&] { writer->commit(); });
  failure.share(world, without_timeout(call));
  if (Tenure& tenure = Access::group(world)->tenure(); tenure.succession()) {
    tenure.saved_paths.insert(path);
  }
}

void Checkpoint::load(const std::string& path, const LoadOptions& options) const {
  const CallOptions call = call_for("Checkpoint::load", options.site);
  Entries entries = state_->gather_entries(call);
  Loading loading(state_->world, call);
  const Fit fit = loading.open(path, entries, state_->contents.texts(), options);
  for (const CheckpointEntry& entry : entries) {
    if (entry.check) loading.deliver(entry.info, entry.check);
  }
  loading.deliver(state_->contents.texts(), &Text::check);
  loading.share_failure();

  for (const CheckpointEntry& entry : entries) {
    if (entry.set) {
      loading.deliver(entry.info, entry.set);
    } else {
      loading.fill(entry.info, entry.data);
    }
  }
  loading.deliver(state_->contents.texts(), &Text::set);
  loading.finish(entries);
  if (options.report != nullptr) *options.report = fit.names;
  if (state_->world.is_main()) warn_of(fit, path, options);
}

bool Checkpoint::load_if_exists(const std::string& path, const LoadOptions& options) const {
  const CallOptions call = call_for("Checkpoint::load", options.site);
  meet(state_->world, call);
  bool exists = state_->world.is_main() && may_exist(path);
  state_->world.broadcast(View(&exists, 1), 0, call);
  if (options.report != nullptr) *options.report = {};
  if (exists) load(path, options);
  return exists;
}

void Checkpoint::check_writable(const std::string& path, CallSite site) const {
  const CallOptions call = call_for("Checkpoint::check_writable", site);
  const Entries entries = state_->list_entries(call);
  DeferredFailure failure;
  if (state_->world.is_main()) {
    failure.attempt([&] {
      SafetensorsWriter(path, infos_of(entries), state_->contents.metadata_for(entries), false,
                        state_->generation())
          .rehearse();
    });
  }
  failure.share(state_->world, without_timeout(call));
}

}  // namespace tutti
