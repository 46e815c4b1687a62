// Files of named tensors that Python's `safetensors` reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <tutti/export.h>
#include <tutti/view.h>

namespace tutti {

/// A row-major tensor in a file. A scalar has an empty shape.
struct TensorInfo {
  std::string name = {};
  DType dtype = DType::Float32;
  std::vector<std::int64_t> shape = {};
  /// The file's name for a type that Tutti lacks, such as "F8_E4M3". Such a tensor cannot be read,
  /// and its `dtype` means nothing.
  std::string unsupported_type = {};

  /// The number of elements.
  std::size_t count() const {
    std::size_t product = 1;
    for (const std::int64_t length : shape) product *= static_cast<std::size_t>(length);
    return product;
  }
};

/// A tensor to write, on any device. With no shape, one element is a scalar and more are a vector.
struct NamedView {
  std::string name = {};
  ConstView data = {};
  std::vector<std::int64_t> shape = {};
};

/// The texts that a file holds beside its tensors, by key.
using Metadata = std::map<std::string, std::string>;

/// An open file. Its header is checked at once, and tensors are read on demand. The checksums in
/// a file that Tutti wrote are verified.
class TUTTI_API SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::string& path);

  /// In the order of the file's data.
  const std::vector<TensorInfo>& tensors() const;
  bool contains(const std::string& name) const;
  /// Throws if there is no such tensor.
  const TensorInfo& info(const std::string& name) const;
  /// Without Tutti's own keys, which begin with "tutti.".
  const Metadata& metadata() const;

  /// Fills `output`, on any device. Floats convert to its type; other types must match.
  void read(const std::string& name, View output) const;

  /// The same, into a new vector.
  template <Element T>
  std::vector<T> read(const std::string& name) const {
    std::vector<T> values(info(name).count());
    read(name, View(values.data(), values.size()));
    return values;
  }

  /// Reads the whole file, and throws if a checksum is wrong.
  void verify() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Replaces `path` in one step: after an error or a kill it holds the old file or the new, whole.
TUTTI_API void write_safetensors(const std::string& path, const std::vector<NamedView>& tensors,
                                 const Metadata& metadata = {});

}  // namespace tutti
