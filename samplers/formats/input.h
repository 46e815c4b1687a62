#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;

namespace tutti::detail {

/// A file or a pipe, read from start to end, and inflated on the way if it is gzipped.
class Input {
 public:
  explicit Input(std::string path);

  const std::string& path() const { return path_; }
  /// The first few bytes, which tell the format. Looking at them consumes nothing.
  std::string_view start() const { return start_; }
  /// How many bytes have been read.
  std::uint64_t position() const { return position_; }

  /// Throws if the file ends first.
  std::string read(std::size_t bytes);
  /// All that is left, which a header says is `bytes`. The claim is checked against the file's size
  /// and the memory limit before anything is allocated.
  std::shared_ptr<void> read_rest(std::uint64_t bytes);
  std::string read_all();

 private:
  std::size_t read_some(void* output, std::size_t bytes);
  std::size_t read_file(char* output, std::size_t bytes);

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  /// The size on disk. A pipe has none.
  std::optional<std::uint64_t> stored_size_;
  bool compressed_ = false;
  std::string start_;
  std::uint64_t position_ = 0;
};

/// Throws if `bytes` for the data in `path` are more than this process may take.
void require_room(std::uint64_t bytes, const std::string& path);

}  // namespace tutti::detail
