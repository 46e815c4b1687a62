#include "samplers/formats/encoding.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "core/base/fail.h"
#include "samplers/formats/records.h"
#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

using namespace std::string_view_literals;
using Converter = std::shared_ptr<std::remove_pointer_t<iconv_t>>;

Converter open_converter(const char* to, const std::string& from) {
  iconv_t converter = ::iconv_open(to, from.c_str());
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    if (errno != EINVAL) fail_errno("decode " + from);
    refuse(
        "this system knows no encoding {}. Set the encoding option to a name from `iconv -l`, such "
        "as Latin1, or install the C library's gconv modules.",
        excerpt(from));
  }
  return {converter, ::iconv_close};
}

/// Moves `bytes` to the end of `text`, up to the first character that is invalid or cut short.
void convert(const Converter& converter, std::string_view& bytes, std::string& text) {
  std::array<char, std::size_t{1} << 16> piece;
  for (bool has_more = true; has_more;) {
    char* in = const_cast<char*>(bytes.data());
    char* out = piece.data();
    std::size_t left = bytes.size();
    std::size_t room = piece.size();
    // Given no bytes, it hands out a character that it has held back for a combining mark.
    const std::size_t result =
        ::iconv(converter.get(), left > 0 ? &in : nullptr, &left, &out, &room);
    has_more = result == SIZE_MAX ? errno == E2BIG : !bytes.empty();
    text.append(piece.data(), out);
    bytes.remove_prefix(bytes.size() - left);
  }
}

/// Looks only at the runs of bytes outside ASCII, which in a table are few.
std::size_t end_of_utf8(std::string_view bytes) {
  // Unlike UTF-32 it is built into the C library, but it also takes codes beyond Unicode's last.
  const Converter converter = open_converter("UCS-4LE", "UTF-8");
  const auto is_ascii = [](char byte) { return (byte & 0x80) == 0; };
  std::string codes;
  for (auto end = bytes.begin(); end != bytes.end(); codes.clear()) {
    const auto begin = std::find_if_not(end, bytes.end(), is_ascii);
    end = std::find_if(begin, bytes.end(), is_ascii);
    std::string_view run(begin, end);
    convert(converter, run, codes);
    bool is_valid = run.empty();
    for (std::size_t at = 0; at < codes.size(); at += sizeof(char32_t)) {
      char32_t code = 0;
      std::memcpy(&code, &codes[at], sizeof code);
      is_valid &= code <= 0x10FFFF;
    }
    if (!is_valid) return begin - bytes.begin();
  }
  return bytes.size();
}

/// A table is mostly ASCII, which in UTF-16 has a zero in every other byte.
bool has_zeros_at(std::string_view bytes, std::size_t parity) {
  bytes = bytes.substr(0, 4096);
  std::size_t zeros = 0;
  for (std::size_t at = parity; at < bytes.size(); at += 2) {
    zeros += bytes[at] == '\0' && bytes[std::min(at ^ 1, bytes.size() - 1)] != '\0' ? 1 : 0;
  }
  return zeros * 4 > bytes.size();
}

}  // namespace

/// The guesses are there so that files which load without the option go on loading. Any other
/// encoding is the option's business: add none.
Encoding choose_encoding(const std::string& option, std::string_view bytes,
                         std::size_t first_line) {
  if (!option.empty()) return {option};
  const char* const mark = "it begins with that byte-order mark";
  const char* const zeros = "every other byte is zero";
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return {"UTF-32LE", 4, mark};
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return {"UTF-32BE", 4, mark};
  if (bytes.starts_with("\xFF\xFE")) return {"UTF-16LE", 2, mark};
  if (has_zeros_at(bytes, 1)) return {"UTF-16LE", 2, zeros};
  if (bytes.starts_with("\xFE\xFF")) return {"UTF-16BE", 2, mark};
  if (has_zeros_at(bytes, 0)) return {"UTF-16BE", 2, zeros};
  const std::size_t end = end_of_utf8(bytes);
  if (end == bytes.size()) return {};
  return {"Windows-1252", 1,
          fmt::format("line {} is not UTF-8", first_line + count_line_ends(bytes.substr(0, end)))};
}

Decoder::Decoder(Encoding encoding, std::string path)
    : encoding_(std::move(encoding)),
      path_(std::move(path)),
      converter_(encoding_.name.empty() ? nullptr : open_converter("UTF-8", encoding_.name)) {}

std::string Decoder::decode(std::string bytes, std::size_t first_line) const {
  const std::size_t unit = encoding_.replaced_unit;
  // Before decoding too, for a file that has the mark and then turns out not to be UTF-8.
  if (unit <= 1 && bytes.starts_with(kUtf8Mark)) bytes.erase(0, kUtf8Mark.size());
  if (!converter_) return bytes;

  std::string text;
  text.reserve(bytes.size() / std::max<std::size_t>(unit, 1));
  for (std::string_view rest = bytes; convert(converter_, rest, text), !rest.empty();) {
    if (unit == 0) {
      fail(ErrorKind::BadData,
           "{}, line {}: this is not {}. Set the encoding option to the one that it was saved in.",
           path_, first_line + count_line_ends(text), encoding_.name);
    }
    if (rest.size() < unit) break;
    // Windows reads the five bytes that 1252 leaves out as control codes, which keeps them
    // distinct.
    text += unit == 1 ? std::string{'\xC2', rest.front()} : "\uFFFD";
    rest.remove_prefix(unit);
  }
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  return text;
}

void Decoder::add_note(Notes& notes) const {
  if (encoding_.reason.empty()) return;
  notes.push_back(fmt::format("{}: read as {}, since {}. The encoding option names another.", path_,
                              encoding_.name, encoding_.reason));
}

}  // namespace tutti::detail
