#include "core/checkpoint/contents.h"

#include <algorithm>
#include <set>

#include "core/base/fail.h"
#include "core/checkpoint/header.h"

namespace tutti::detail {
namespace {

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

}  // namespace

void Contents::add(const std::string& name, Text text) {
  if (!texts_.emplace(name, std::move(text)).second) refuse_second(name);
}

Contents::Entries Contents::entries() const {
  Entries entries;
  std::set<std::string> names;
  for (const auto& source : sources_) {
    for (CheckpointEntry& entry : source()) {
      validate(entry);
      if (!names.insert(entry.info.name).second) refuse_second(entry.info.name);
      entries.push_back(std::move(entry));
    }
  }
  return entries;
}

Metadata Contents::metadata_for(const Entries& entries) const {
  // Without this key, transformers refuses a file that has any metadata.
  Metadata metadata = {{"format", "pt"}};
  for (const CheckpointEntry& entry : entries) {
    metadata.insert(entry.settings.begin(), entry.settings.end());
  }
  for (const auto& [name, text] : texts_) metadata[name] = text.get();
  return metadata;
}

std::vector<TensorInfo> infos_of(const Contents::Entries& entries) {
  std::vector<TensorInfo> infos(entries.size());
  std::ranges::transform(entries, infos.begin(), &CheckpointEntry::info);
  return infos;
}

}  // namespace tutti::detail
