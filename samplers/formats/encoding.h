// From a file's bytes to UTF-8, through iconv.
#pragma once

#include <iconv.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "samplers/formats/labels.h"

namespace tutti::detail {

struct Encoding {
  /// As iconv knows it. Empty for bytes that are known to be UTF-8.
  std::string name = {};
  /// If not 0, the size of a code unit, and one that is invalid is replaced instead of refused.
  std::size_t replaced_unit = 0;
  /// Why it was chosen, if it is a guess that the user should know of.
  std::string reason = {};
};

/// The `encoding` option, or without it what `bytes` look like. Nothing else guesses an encoding.
/// `bytes` begin at `first_line` of the file.
Encoding choose_encoding(const std::string& option, std::string_view bytes,
                         std::size_t first_line = 1);

class Decoder {
 public:
  /// Refuses an encoding that iconv lacks. `path` is for messages.
  Decoder(Encoding encoding, std::string path);

  /// UTF-8 without a byte-order mark. `bytes` begin at `first_line` of the file.
  std::string decode(std::string bytes, std::size_t first_line = 1) const;
  /// Tells of an encoding that is a guess.
  void add_note(Notes& notes) const;

 private:
  Encoding encoding_;
  std::string path_;
  std::shared_ptr<std::remove_pointer_t<iconv_t>> converter_;
};

}  // namespace tutti::detail
