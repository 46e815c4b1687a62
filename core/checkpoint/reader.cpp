#include <optional>

#include <tutti/safetensors.h>

#include "core/base/fail.h"
#include "core/base/file.h"
#include "core/checkpoint/checksum.h"
#include "core/checkpoint/chunks.h"
#include "core/checkpoint/header.h"
#include "core/reduce/floats.h"

namespace tutti {

using namespace detail;

namespace {

/// What a file that is no safetensors file is instead, as far as its first bytes tell.
std::optional<std::string_view> other_format(const InputFile& file) {
  std::string start(std::min<std::uint64_t>(file.size(), 256), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  if (start.starts_with("PK\3\4")) {
    return "it is a zip archive, as from torch.save. Use safetensors.torch.save_file.";
  }
  if (start.find("\"weight_map\"") != start.npos) {
    return "it is the index of a model in several files. Load each of those with allow_missing.";
  }
  return describe_stand_in(start);
}

std::string read_header_text(const InputFile& file) {
  std::uint64_t length = 0;
  if (file.size() < sizeof length) {
    fail(ErrorKind::BadData, "{} is cut short: it has only {} bytes", file.path(), file.size());
  }
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kLargestHeader) {
    if (const auto other = other_format(file)) {
      fail(ErrorKind::BadData, "{} is not a safetensors file: {}", file.path(), *other);
    }
    fail(ErrorKind::BadData,
         "{} is damaged, or is not a safetensors file: it claims a header of {} bytes", file.path(),
         length);
  }
  if (length > file.size() - sizeof length) {
    fail(ErrorKind::BadData, "{} is cut short: it has {} bytes, but its header alone takes {}",
         file.path(), file.size(), length + sizeof length);
  }
  std::string text(length, '\0');
  file.read(sizeof length, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace

struct SafetensorsFile::State {
  struct Place {
    std::size_t index = 0;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    /// Empty in other programs' files.
    std::string checksum;
  };

  InputFile file;
  std::vector<TensorInfo> tensors;
  std::map<std::string, Place> places;
  Metadata metadata;

  explicit State(const std::string& path) : file(path) {
    std::string text = read_header_text(file);
    const std::uint64_t start = sizeof(std::uint64_t) + text.size();
    Header header = parse_header(text, path);
    verify_header(std::move(text), header.metadata, path);

    const std::uint64_t size = start + (header.tensors.empty() ? 0 : header.tensors.back().end);
    if (file.size() != size) {
      fail(ErrorKind::BadData, "{} is {}: it has {} bytes, but its header describes {}", path,
           file.size() < size ? "cut short" : "too long", file.size(), size);
    }
    for (StoredTensor& tensor : header.tensors) {
      places[tensor.info.name] = {tensors.size(), start + tensor.begin, tensor.end - tensor.begin,
                                  header.metadata[checksum_key(tensor.info.name)]};
      tensors.push_back(std::move(tensor.info));
    }
    metadata = std::move(header.metadata);
    std::erase_if(metadata,
                  [](const auto& item) { return item.first.starts_with(kReservedPrefix); });
  }

  /// Calls `take(first, chunk)` for each piece of a tensor, and then compares its checksum.
  template <class Function>
  void stream(const TensorInfo& info, Function take) const {
    const Place& place = places.at(info.name);
    // A tensor of an unsupported type passes as bytes.
    const std::size_t total = place.bytes / size_of(info.dtype);
    const HostArray buffer(std::min(total, kChunkElements), info.dtype);
    Hasher checksum;
    for_each_chunk(total, [&](std::size_t first, std::size_t count) {
      const View chunk = buffer.view().slice(0, count);
      file.read(place.offset + first * size_of(info.dtype), bytes_in(chunk));
      checksum.add(bytes_in(chunk));
      if (info.dtype == DType::Bool) {  // Any other byte would be undefined as a `bool`.
        for (std::byte& byte : bytes_in(chunk)) byte = std::byte(byte != std::byte{0});
      }
      take(first, chunk);
    });
    if (!place.checksum.empty() && checksum_text(checksum.value()) != place.checksum) {
      fail(ErrorKind::BadData,
           "{} was altered or damaged: \"{}\" does not match its checksum. Use another copy.",
           file.path(), info.name);
    }
  }
};

SafetensorsFile::SafetensorsFile(const std::string& path) : state_(std::make_shared<State>(path)) {}

const std::vector<TensorInfo>& SafetensorsFile::tensors() const { return state_->tensors; }

const Metadata& SafetensorsFile::metadata() const { return state_->metadata; }

bool SafetensorsFile::contains(const std::string& name) const {
  return state_->places.contains(name);
}

const TensorInfo& SafetensorsFile::info(const std::string& name) const {
  if (!contains(name)) refuse("{} has no tensor \"{}\"", state_->file.path(), name);
  return state_->tensors[state_->places.at(name).index];
}

void SafetensorsFile::read(const std::string& name, View output) const {
  const TensorInfo& stored = info(name);
  require_supported(stored, state_->file.path());
  const bool converts = stored.dtype != output.dtype();
  if (stored.count() != output.count() ||
      (converts && !(is_float(stored.dtype) && is_float(output.dtype())))) {
    refuse("cannot read \"{}\" of {}, which is {}, into {}[{}]", name, state_->file.path(),
           type_and_shape(stored), to_string(output.dtype()), output.count());
  }
  const HostArray converted(converts ? std::min(stored.count(), kChunkElements) : 0,
                            output.dtype());
  state_->stream(stored, [&](std::size_t first, View chunk) {
    const View ready = converts ? converted.view().slice(0, chunk.count()) : chunk;
    if (converts) convert_floats(chunk, ready);
    copy(ready, output.slice(first, chunk.count()));
  });
}

void SafetensorsFile::verify() const {
  for (const TensorInfo& tensor : tensors()) state_->stream(tensor, [](std::size_t, View) {});
}

}  // namespace tutti
