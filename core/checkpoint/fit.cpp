#include "core/checkpoint/fit.h"

#include <map>
#include <set>

#include "core/base/fail.h"
#include "core/base/hash.h"
#include "core/base/log.h"
#include "core/checkpoint/chunks.h"
#include "core/checkpoint/header.h"

namespace tutti::detail {
namespace {

std::string list_faults(std::string_view kind, const std::vector<std::string>& faults) {
  constexpr std::size_t kMostShown = 24;
  std::string text;
  for (std::size_t index = 0; index < std::min(faults.size(), kMostShown); ++index) {
    text += (index == 0 ? fmt::format("\n  {}: ", kind) : ", ") + faults[index];
  }
  if (faults.size() > kMostShown) text += fmt::format(" and {} more", faults.size() - kMostShown);
  return text;
}

/// Of the value that a load would give `info`. Hashes let two tensors be compared one at a time.
std::uint64_t hash_in(const SafetensorsFile& file, const TensorInfo& info) {
  const HostArray whole(info.count(), info.dtype);
  file.read(info.name, whole.view());
  Hasher hasher;
  hasher.add(bytes_in(whole.view()));
  return hasher.value();
}

/// Settings that the file does not record, as in those of earlier versions, are no difference.
std::vector<std::string> differing_settings(const SafetensorsFile& file,
                                            const std::vector<CheckpointEntry>& entries) {
  std::vector<std::string> differences;
  for (const CheckpointEntry& entry : entries) {
    for (const auto& [key, value] : entry.settings) {
      const auto stored = file.metadata().find(key);
      if (stored == file.metadata().end() || stored->second == value) continue;
      differences.push_back(
          fmt::format("{} ({:.200} in the file, {} here)", key, stored->second, value));
    }
  }
  return differences;
}

}  // namespace

std::vector<std::size_t> first_names(const std::vector<CheckpointEntry>& entries) {
  std::map<std::pair<const void*, std::string>, std::size_t> seen;
  std::vector<std::size_t> firsts(entries.size());
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const CheckpointEntry& entry = entries[index];
    firsts[index] =
        entry.identity == nullptr
            ? index
            : seen.try_emplace({entry.identity, type_and_shape(entry.info)}, index).first->second;
  }
  return firsts;
}

Fit require_fit(const SafetensorsFile& file, const std::string& path,
                const std::vector<CheckpointEntry>& entries, const std::vector<std::string>& texts,
                const LoadOptions& options) {
  Fit fit{.names = {}, .settings = differing_settings(file, entries)};
  std::vector<std::string> misshapen;
  std::vector<std::string> untied;
  const std::vector<std::size_t> firsts = first_names(entries);
  std::set<std::string_view> wanted;
  // By a tensor's first name: whether the file has it under any, and the first that fits.
  std::vector<bool> is_stored(entries.size());
  std::vector<const TensorInfo*> sources(entries.size());
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const TensorInfo& info = entries[index].info;
    wanted.insert(info.name);
    if (!file.contains(info.name)) continue;
    is_stored[firsts[index]] = true;
    const TensorInfo& stored = file.info(info.name);
    require_supported(stored, path);
    const TensorInfo*& source = sources[firsts[index]];
    if (stored.shape != info.shape ||
        (stored.dtype != info.dtype && !(is_float(stored.dtype) && is_float(info.dtype)))) {
      misshapen.push_back(fmt::format("{} ({} in the file, {} here)", info.name,
                                      type_and_shape(stored), type_and_shape(info)));
    } else if (source == nullptr) {
      source = &info;
    } else if (hash_in(file, *source) != hash_in(file, info)) {
      untied.push_back(fmt::format("{} and {}", source->name, info.name));
    }
  }
  auto& [missing, extra] = fit.names;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    if (!is_stored[firsts[index]]) missing.push_back(entries[index].info.name);
  }
  for (const std::string& name : texts) {
    if (!file.metadata().contains(name)) missing.push_back(name);
  }
  for (const TensorInfo& stored : file.tensors()) {
    if (!wanted.contains(stored.name)) extra.push_back(stored.name);
  }

  const std::string faults =
      (options.allow_missing ? "" : list_faults("missing", missing)) +
      (options.allow_extra ? "" : list_faults("extra", extra)) +
      list_faults("misshapen", misshapen) +
      list_faults("tied here, but with different values in the file", untied);
  if (faults.empty()) return fit;
  fail(ErrorKind::Mismatch,
       "{} does not fit, so nothing was loaded{}{}\nUse the model and settings that it was saved "
       "with.",
       path, faults, list_faults("other settings", fit.settings));
}

void warn_of(const Fit& fit, const std::string& path, const LoadOptions& options) {
  const std::string names = list_faults("missing, so left as they were", fit.names.missing) +
                            list_faults("extra, so ignored", fit.names.extra);
  if (!names.empty() && options.report == nullptr) {
    log(LogLevel::Warning,
        fmt::format("{} was loaded in part ({} missing, {} extra){}\nIf that is meant, take these "
                    "names through LoadOptions::report.",
                    path, fit.names.missing.size(), fit.names.extra.size(), names));
  }
  if (!fit.settings.empty()) {
    log(LogLevel::Warning,
        fmt::format("{} was saved with other settings{}\nThis program's stay in force. To carry on "
                    "as before, use the file's.",
                    path, list_faults("they differ in", fit.settings)));
  }
}

}  // namespace tutti::detail
