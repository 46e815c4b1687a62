#include <optional>
#include <set>

#include <tutti/checkpoint.h>
#include <tutti/random.h>

#include "core/agreement/compare.h"
#include "core/agreement/share.h"
#include "core/base/fail.h"
#include "core/base/file.h"
#include "core/checkpoint/chunks.h"
#include "core/checkpoint/header.h"
#include "core/checkpoint/writer.h"

namespace tutti {

using namespace detail;

namespace {

using Entries = std::vector<CheckpointEntry>;

struct Text {
  std::function<std::string()> get;
  std::function<void(const std::string&)> set;
  /// Optional.
  std::function<void(const std::string&)> check;
};
using Texts = std::map<std::string, Text>;

CheckpointEntry entry_of(const std::string& name, View data,
                         const std::vector<std::int64_t>& shape) {
  return {.info = info_of(name, data, shape), .data = data};
}

[[noreturn]] void refuse_second(const std::string& name) {
  refuse("the checkpoint has two things named \"{}\". Rename one.", name);
}

void validate(const CheckpointEntry& entry) {
  if (entry.get && entry.set) return;
  if (entry.get || entry.set || entry.data.dtype() != entry.info.dtype ||
      entry.data.count() != entry.info.count()) {
    refuse("the checkpoint entry \"{}\" needs `data` of {}, or else both `get` and `set`",
           entry.info.name, type_and_shape(entry.info));
  }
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

std::string list_faults(std::string_view kind, const std::vector<std::string>& faults) {
  constexpr std::size_t kMostShown = 24;
  std::string text;
  for (std::size_t index = 0; index < std::min(faults.size(), kMostShown); ++index) {
    text += (index == 0 ? fmt::format("\n  {}: ", kind) : ", ") + faults[index];
  }
  if (faults.size() > kMostShown) text += fmt::format(" and {} more", faults.size() - kMostShown);
  return text;
}

void require_fit(const SafetensorsFile& file, const std::string& path, const Entries& entries,
                 const Texts& texts, const LoadOptions& options) {
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<std::string> misshapen;
  std::set<std::string_view> wanted;
  for (const CheckpointEntry& entry : entries) {
    const TensorInfo& info = entry.info;
    wanted.insert(info.name);
    if (!file.contains(info.name)) {
      missing.push_back(info.name);
      continue;
    }
    const TensorInfo& stored = file.info(info.name);
    if (stored.shape != info.shape ||
        (stored.dtype != info.dtype && !(is_float(stored.dtype) && is_float(info.dtype)))) {
      misshapen.push_back(fmt::format("{} ({} in the file, {} here)", info.name,
                                      type_and_shape(stored), type_and_shape(info)));
    }
  }
  for (const auto& [name, text] : texts) {
    if (!file.metadata().contains(name)) missing.push_back(name);
  }
  for (const TensorInfo& stored : file.tensors()) {
    if (!wanted.contains(stored.name)) extra.push_back(stored.name);
  }
  const std::string faults = (options.allow_missing ? "" : list_faults("missing", missing)) +
                             (options.allow_extra ? "" : list_faults("extra", extra)) +
                             list_faults("misshapen", misshapen);
  if (faults.empty()) return;
  fail(ErrorKind::Mismatch,
       "{} does not fit, so nothing was loaded{}\nUse the model and settings that it was saved "
       "with.",
       path, faults);
}

/// One load, seen from any rank. Only rank 0 has the file.
class Loading {
 public:
  Loading(Communicator world, const CallOptions& call)
      : world_(std::move(world)), call_(without_timeout(call)) {}

  /// Reads the whole file once, so that damage shows before anything has changed.
  void open(const std::string& path, Entries& entries, const Texts& texts,
            const LoadOptions& options) {
    std::vector<char> present(entries.size());
    on_rank_0([&] {
      file_.emplace(path);
      require_fit(*file_, path, entries, texts, options);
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
  std::vector<std::function<Entries()>> sources = {};
  Texts texts = {};

  void add(const std::string& name, Text text) {
    if (!texts.emplace(name, std::move(text)).second) refuse_second(name);
  }

  /// Collective. What the added objects hold now, which all ranks agree on.
  Entries gather_entries(const CallOptions& call) const {
    meet(world, call);
    Entries entries;
    std::vector<std::string> items;
    DeferredFailure failure;
    failure.attempt([&] {
      std::set<std::string> names;
      for (const auto& source : sources) {
        for (CheckpointEntry& entry : source()) {
          validate(entry);
          if (!names.insert(entry.info.name).second) refuse_second(entry.info.name);
          items.push_back(entry.info.name + ' ' + type_and_shape(entry.info));
          entries.push_back(std::move(entry));
        }
      }
    });
    failure.share(world, call);
    for (const auto& [name, text] : texts) items.push_back(name + " text");
    require_same_items(world, items, "what the checkpoint holds",
                       "Add the same things on every rank, in the same order.", call);
    return entries;
  }
};

Checkpoint::Checkpoint(Communicator world) : state_(new State{std::move(world)}) {}
Checkpoint::Checkpoint(Checkpoint&& other) noexcept = default;
Checkpoint& Checkpoint::operator=(Checkpoint&& other) noexcept = default;
Checkpoint::~Checkpoint() = default;

void Checkpoint::add(const std::string& name, View data, const std::vector<std::int64_t>& shape) {
  state_->sources.emplace_back([entry = entry_of(name, data, shape)] { return Entries{entry}; });
}

void Checkpoint::add(const std::string& name, std::string& text) {
  state_->add(name, {[&text] { return text; }, [&text](const auto& value) { text = value; }, {}});
}

void Checkpoint::add_random_state() {
  const auto try_out = [](const std::string& value) {
    const std::string before = random_state();
    set_random_state(value);
    set_random_state(before);
  };
  state_->add("random_state", {random_state, set_random_state, try_out});
}

void Checkpoint::add_array(const std::string& name, std::function<View()> view) {
  state_->sources.emplace_back([name, view = std::move(view)] {
    const View data = view();
    return Entries{entry_of(name, data, {static_cast<std::int64_t>(data.count())})};
  });
}

void Checkpoint::add_entries(const std::string& name, std::function<Entries()> list) {
  state_->sources.emplace_back([name, list = std::move(list)] {
    Entries entries = list();
    if (name.empty()) return entries;
    for (CheckpointEntry& entry : entries) {
      entry.info.name = entry.info.name.empty() ? name : name + '/' + entry.info.name;
    }
    return entries;
  });
}

void Checkpoint::save(const std::string& path, const SaveOptions& options) const {
  const Communicator& world = state_->world;
  const CallOptions call = call_for("Checkpoint::save", options.site);
  const Entries entries = state_->gather_entries(call);

  DeferredFailure failure;
  std::optional<SafetensorsWriter> writer;
  const auto on_rank_0 = [&](const std::function<void()>& function) {
    if (world.is_main()) failure.attempt(function);
  };
  on_rank_0([&] {
    std::vector<TensorInfo> infos(entries.size());
    std::ranges::transform(entries, infos.begin(), &CheckpointEntry::info);
    Metadata metadata;
    for (const auto& [name, text] : state_->texts) metadata[name] = text.get();
    writer.emplace(path, infos, metadata, options.require_finite);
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
  on_rank_0([&] { writer->commit(); });
  failure.share(world, without_timeout(call));
}

void Checkpoint::load(const std::string& path, const LoadOptions& options) const {
  const CallOptions call = call_for("Checkpoint::load", options.site);
  Entries entries = state_->gather_entries(call);
  Loading loading(state_->world, call);
  loading.open(path, entries, state_->texts, options);
  for (const CheckpointEntry& entry : entries) {
    if (entry.check) loading.deliver(entry.info, entry.check);
  }
  loading.deliver(state_->texts, &Text::check);
  loading.share_failure();

  for (const CheckpointEntry& entry : entries) {
    if (entry.set) {
      loading.deliver(entry.info, entry.set);
    } else {
      loading.fill(entry.info, entry.data);
    }
  }
  loading.deliver(state_->texts, &Text::set);
  loading.share_failure();
}

bool Checkpoint::load_if_exists(const std::string& path, const LoadOptions& options) const {
  const CallOptions call = call_for("Checkpoint::load", options.site);
  meet(state_->world, call);
  bool exists = state_->world.is_main() && may_exist(path);
  state_->world.broadcast(View(&exists, 1), 0, call);
  if (exists) load(path, options);
  return exists;
}

void Checkpoint::check_writable(const std::string& path, CallSite site) const {
  DeferredFailure failure;
  if (state_->world.is_main()) failure.attempt([&] { const AtomicFile trial(path); });
  failure.share(state_->world, call_for("Checkpoint::check_writable", site));
}

}  // namespace tutti
