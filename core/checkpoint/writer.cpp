#include "core/checkpoint/writer.h"

#include "core/base/fail.h"
#include "core/checkpoint/checksum.h"
#include "core/checkpoint/chunks.h"
#include "core/reduce/floats.h"

namespace tutti {
namespace detail {
namespace {

Header lay_out(const std::vector<TensorInfo>& tensors, const Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kReservedPrefix)) {
      refuse("cannot save \"{}\": names that begin with \"{}\" are Tutti's", key, kReservedPrefix);
    }
  }
  Header header{.tensors = {}, .metadata = metadata};
  header.metadata[kFormatKey] = std::string(kFormatVersion);
  header.metadata[kHeaderChecksumKey] = kBlankChecksum;
  for (const TensorInfo& info : tensors) {
    header.tensors.push_back({info});
    header.metadata[checksum_key(info.name)] = kBlankChecksum;
  }
  // With the widest types first, every tensor is aligned for readers that map the file.
  std::uint64_t end = 0;
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (StoredTensor& tensor : header.tensors) {
      if (size_of(tensor.info.dtype) != width) continue;
      tensor.begin = end;
      tensor.end = end += tensor.info.count() * width;
    }
  }
  return header;
}

}  // namespace

SafetensorsWriter::SafetensorsWriter(const std::string& path,
                                     const std::vector<TensorInfo>& tensors,
                                     const Metadata& metadata, bool require_finite, int generation)
    : path_(path),
      require_finite_(require_finite),
      header_(lay_out(tensors, metadata)),
      data_start_(sizeof(std::uint64_t) + format_header(header_).size()),
      file_(path, generation) {}

void SafetensorsWriter::write(std::size_t index, ConstView data) {
  const StoredTensor& tensor = header_.tensors.at(index);
  const HostArray buffer(std::min(data.count(), kChunkElements), data.dtype());
  Hasher checksum;
  for_each_chunk(data.count(), [&](std::size_t first, std::size_t count) {
    const View chunk = buffer.view().slice(0, count);
    copy(data.slice(first, count), chunk);
    if (require_finite_ && !all_finite(chunk)) {
      fail(ErrorKind::InvalidState, "\"{}\" is not finite, so {} was left as it is",
           tensor.info.name, path_);
    }
    checksum.add(bytes_in(chunk));
    file_.write(data_start_ + tensor.begin + first * size_of(data.dtype()), bytes_in(chunk));
  });
  header_.metadata[checksum_key(tensor.info.name)] = checksum_text(checksum.value());
}

void SafetensorsWriter::commit() {
  std::string text = format_header(header_);
  seal_header(text);
  const std::uint64_t length = text.size();
  file_.write(0, std::as_bytes(std::span(&length, 1)));
  file_.write(sizeof length, std::as_bytes(std::span(text)));
  file_.commit();
}

void SafetensorsWriter::rehearse() {
  std::uint64_t size = data_start_;
  for (const StoredTensor& tensor : header_.tensors) size += tensor.end - tensor.begin;
  file_.rehearse(size);
}

}  // namespace detail

void write_safetensors(const std::string& path, const std::vector<NamedView>& tensors,
                       const Metadata& metadata) {
  std::vector<TensorInfo> infos;
  infos.reserve(tensors.size());
  for (const auto& [name, data, shape] : tensors) {
    infos.push_back(detail::info_of(name, data, shape));
  }
  detail::SafetensorsWriter writer(path, infos, metadata);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    writer.write(index, tensors[index].data);
  }
  writer.commit();
}

}  // namespace tutti
