#include "samplers/formats/input.h"

#include <sys/stat.h>

#include <algorithm>

#include <zlib.h>

#include "core/base/fail.h"
#include "core/base/file.h"
#include "core/base/memory_limit.h"
#include "samplers/formats/matrix.h"

namespace tutti::detail {
namespace {

/// No deflate stream expands by more.
constexpr std::uint64_t kBestCompression = 1032;

}  // namespace

void require_room(std::uint64_t bytes, const std::string& path) {
  // Looking up the limit reads several files, which a small one is not worth.
  constexpr std::uint64_t kAlwaysFits = std::uint64_t{1} << 20;
  if (bytes <= kAlwaysFits) return;
  require_memory(static_cast<double>(bytes), path, "Stream it through a Dataset instead.");
}

Input::Input(std::string path)
    : path_(std::move(path)), file_(::gzopen(path_.c_str(), "rbe"), ::gzclose) {
  struct stat status{};
  if (!file_ || ::stat(path_.c_str(), &status) != 0) fail_errno("read " + path_, ErrorKind::Io);
  if (S_ISREG(status.st_mode)) stored_size_ = status.st_size;
  ::gzbuffer(file_.get(), 1 << 17);
  start_.resize(256);
  start_.resize(read_file(start_.data(), start_.size()));
  compressed_ = ::gzdirect(file_.get()) == 0;
  if (const auto stand_in = describe_stand_in(start_)) {
    fail(ErrorKind::BadData, "{} holds no data: {}", path_, *stand_in);
  }
}

std::size_t Input::read_file(char* output, std::size_t bytes) {
  std::size_t done = 0;
  int code = Z_OK;
  while (done < bytes && code == Z_OK) {
    const int got =
        ::gzread(file_.get(), output + done, std::min<std::size_t>(bytes - done, 1 << 30));
    ::gzerror(file_.get(), &code);  // From zlib 1.3.2 on, the next read clears it.
    if (got <= 0) break;
    done += got;
  }
  if (code == Z_ERRNO) fail_errno("read " + path_, ErrorKind::Io);
  if (code != Z_OK) {
    fail(ErrorKind::BadData, "{} is {}. Copy or download it again.", path_,
         code == Z_BUF_ERROR ? "cut short: its gzip stream does not end"
                             : "damaged: gzip refuses it");
  }
  return done;
}

std::size_t Input::read_some(void* output, std::size_t bytes) {
  char* letters = static_cast<char*>(output);
  std::size_t done = position_ < start_.size() ? start_.copy(letters, bytes, position_) : 0;
  done += read_file(letters + done, bytes - done);
  position_ += done;
  return done;
}

std::string Input::read(std::size_t bytes) {
  std::string text(bytes, '\0');
  if (read_some(text.data(), bytes) < bytes) {
    fail(ErrorKind::BadData, "{} is cut short: it ends inside its header", path_);
  }
  return text;
}

std::shared_ptr<void> Input::read_rest(std::uint64_t bytes) {
  const auto reject = [&](std::string_view fault, const std::string& found) {
    fail(ErrorKind::BadData, "{} is {}: its header describes {} bytes of data, but {}", path_,
         fault, bytes, found);
  };
  if (stored_size_ && compressed_ && bytes / kBestCompression > *stored_size_) {
    reject("damaged", fmt::format("{} gzipped bytes cannot hold them", *stored_size_));
  }
  if (stored_size_ && !compressed_ && bytes > *stored_size_ - position_) {
    reject("cut short", fmt::format("only {} follow", *stored_size_ - position_));
  }
  require_room(bytes, path_);
  std::shared_ptr<void> memory = allocate_large(bytes);
  if (const std::size_t got = read_some(memory.get(), bytes); got < bytes) {
    reject("cut short", fmt::format("only {} follow", got));
  }
  // Reaching the end also makes zlib compare its checksum.
  if (char more = 0; read_some(&more, 1) > 0) reject("too long", "more follow");
  return memory;
}

std::string Input::read_all() {
  constexpr std::size_t kPiece = std::size_t{1} << 16;
  std::string text;
  require_room(stored_size_.value_or(0), path_);
  text.reserve(stored_size_.value_or(0) + kPiece);
  for (std::size_t got = kPiece; got == kPiece;) {
    const std::size_t length = text.size();
    // Growing a string holds the old and the new at once.
    if (length + kPiece > text.capacity()) require_room(3 * length, path_);
    text.resize(length + kPiece);
    got = read_some(text.data() + length, kPiece);
    text.resize(length + got);
  }
  return text;
}

}  // namespace tutti::detail
