#include "core/elastic/snapshot.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/fail.h"
#include "core/base/wire.h"
#include "core/checkpoint/header.h"
#include "core/checkpoint/writer.h"
#include "core/comm/group.h"

namespace tutti::detail {
namespace {

/// A `get` that fills the view only on rank 0 would leave garbage on the others. So the view's
/// first bytes are set to a mark, which `get` must overwrite. The true value may equal one mark,
/// not both.
bool is_filled_by(const CheckpointEntry& entry, View view) {
  const std::span<std::byte> start =
      bytes_in(view).first(std::min<std::size_t>(view.size_bytes(), 8));
  for (const std::byte mark : {std::byte{0xA5}, std::byte{0x5A}}) {
    std::ranges::fill(start, mark);
    entry.get(view);
    if (start.empty() || std::ranges::count(start, mark) < std::ssize(start)) return true;
  }
  return false;
}

std::string describe_tensor(const TensorInfo& info) {
  return fmt::format("\"{}\" of {}", info.name, type_and_shape(info));
}

}  // namespace

void Snapshot::lay_out(std::vector<TensorInfo> infos) {
  infos_ = std::move(infos);
  offsets_.clear();
  std::size_t size = 0;
  for (const TensorInfo& info : infos_) {
    offsets_.push_back(size);
    size += round_up(info.count() * size_of(info.dtype), kCacheLine);
  }
  if (size != bytes_.view().count()) bytes_ = HostArray(size, DType::UInt8);
}

View Snapshot::tensor(std::size_t index) const {
  return {bytes_in(bytes_.view()).data() + offsets_[index], infos_[index].count(),
          infos_[index].dtype};
}

void Snapshot::take(const Contents& contents, const Communicator& world) {
  const Contents::Entries entries = contents.entries();
  metadata_ = contents.metadata_for(entries);
  lay_out(infos_of(entries));
  const Group& group = *Access::group(world);
  const std::uint64_t calls = group.collectives_made();
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const CheckpointEntry& entry = entries[index];
    if (!entry.get) {
      copy(entry.data, tensor(index));
    } else if (!is_filled_by(entry, tensor(index)) || group.collectives_made() != calls) {
      refuse(
          "in an elastic job, `get` of the checkpoint entry \"{}\" must fill any view that is not "
          "empty, on any rank and without the others. If it cannot, set "
          "ElasticOptions::sharded.",
          entry.info.name);
    }
  }
}

void Snapshot::spread(const Communicator& world, int source, bool is_behind,
                      const CallOptions& options) {
  const bool is_source = world.rank() == source;
  std::string index;
  if (is_source) {
    index = pack(infos_.size());
    for (const TensorInfo& info : infos_) index += pack(info.name, info.dtype, info.shape);
    for (const auto& [key, value] : metadata_) index += pack(key, value);
  }
  index = world.all_gather_strings(index, options)[source];
  if (is_source) return world.broadcast(bytes_.view(), source, options);

  WireReader reader(index);
  std::vector<TensorInfo> infos;
  for (auto left = reader.next<std::size_t>(); left > 0; --left) {
    TensorInfo& info = infos.emplace_back();
    reader.unpack(info.name, info.dtype, info.shape);
  }
  Snapshot incoming;
  while (!reader.rest().empty()) {
    const auto key = reader.next<std::string>();
    reader.get(incoming.metadata_[key]);
  }
  incoming.lay_out(std::move(infos));
  world.broadcast(incoming.bytes_.view(), source, options);
  if (is_behind) *this = std::move(incoming);
}

void Snapshot::restore(const Contents& contents) const {
  const Contents::Entries entries = contents.entries();
  for (std::size_t index = 0; index < std::max(entries.size(), infos_.size()); ++index) {
    const std::string here =
        index < entries.size() ? describe_tensor(entries[index].info) : "nothing";
    const std::string held = index < infos_.size() ? describe_tensor(infos_[index]) : "nothing";
    if (here == held) continue;
    fail(ErrorKind::Mismatch,
         "this rank's checkpoint lists {} where the job's state has {}. Run the same program with "
         "the same options on all ranks, and add all tensors before restore().",
         here, held);
  }
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const CheckpointEntry& entry = entries[index];
    entry.set ? entry.set(tensor(index)) : copy(tensor(index), entry.data);
  }
  for (const auto& [name, text] : contents.texts()) {
    if (metadata_.contains(name)) text.set(metadata_.at(name));
  }
  for (const CheckpointEntry& entry : entries) {
    if (entry.on_loaded) entry.on_loaded();
  }
}

void Snapshot::save(const std::string& path, bool require_finite, int generation) const {
  SafetensorsWriter writer(path, infos_, metadata_, require_finite, generation);
  for (std::size_t index = 0; index < infos_.size(); ++index) writer.write(index, tensor(index));
  writer.commit();
}

}  // namespace tutti::detail
