// NumPy's .npy: a magic string, a version, a Python dictionary that describes the array, its data.
#include "samplers/formats/npy.h"

#include "core/base/fail.h"
#include "samplers/formats/array.h"
#include "samplers/formats/numbers.h"
#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// NumPy's own default limit.
constexpr std::size_t kLargestHeader = 10'000;

class NpyHeader {
 public:
  /// `remedy` is for a type that is neither a number nor text.
  NpyHeader(Input& input, std::string_view remedy) : path_(input.path()), remedy_(remedy) {
    const int version = static_cast<std::uint8_t>(input.read(kMagic.size() + 2)[kMagic.size()]);
    if (version < 1 || version > 3) reject(fmt::format("has the unknown version {}", version));
    std::size_t length = 0;
    for (int shift = 0; const std::uint8_t byte : input.read(version == 1 ? 2 : 4)) {
      length |= std::size_t{byte} << shift;
      shift += 8;
    }
    if (length > kLargestHeader) reject(fmt::format("claims to take {} bytes", length));
    text_ = input.read(length);
  }

  bool column_major() const {
    const std::string_view value = value_of("fortran_order");
    if (!value.starts_with("True") && !value.starts_with("False")) reject("has no valid order");
    return value.starts_with("True");
  }

  std::vector<std::size_t> shape() const {
    std::vector<std::size_t> lengths;
    for (std::string_view rest = inside(value_of("shape"), '(', ')'); !trim(rest).empty();) {
      const std::size_t comma = std::min(rest.find(','), rest.size());
      std::string_view item = trim(rest.substr(0, comma));
      if (item.ends_with('L')) item.remove_suffix(1);  // As Python 2 wrote it.
      const long length = parse_integer(item).value_or(-1);
      if (length < 0) reject("has no valid shape");
      lengths.push_back(length);
      rest.remove_prefix(std::min(comma + 1, rest.size()));
    }
    return lengths;
  }

  void read_type(Array& array) const {
    const std::string_view value = value_of("descr");
    if (value.starts_with('[')) refuse_type("records with named fields");
    const char quote = value.starts_with('"') ? '"' : '\'';
    const std::string_view name = inside(value, quote, quote);
    std::string_view rest = name;
    array.big_endian = rest.starts_with('>');
    if (rest.find_first_of("<>|=") == 0) rest.remove_prefix(1);
    if (rest.empty()) reject("has no valid type");
    if (rest.starts_with('O')) refuse_type("pickled Python objects, which are unsafe to load");

    array.kind = rest.front();
    const long size = parse_integer(rest.substr(1)).value_or(0);
    array.item_size = array.kind == 'U' ? 4 * static_cast<std::size_t>(size) : size;
    const bool is_text = (array.kind == 'S' || array.kind == 'U') && size > 0 && size <= 1 << 16;
    if (!is_text && !is_one_of(rest, {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2",
                                      "f4", "f8"})) {
      refuse_type(fmt::format("the type {}", excerpt(name)));
    }
  }

 private:
  [[noreturn]] void reject(std::string_view fault) const {
    fail(ErrorKind::BadData, "{} is damaged: its .npy header {}", path_, fault);
  }

  [[noreturn]] void refuse_type(std::string_view type) const {
    fail(ErrorKind::BadData, "{} holds {}. {}", path_, type, remedy_);
  }

  /// The text from the start of a key's value on.
  std::string_view value_of(std::string_view key) const {
    for (const char quote : {'\'', '"'}) {
      const std::size_t at = text_.find(fmt::format("{0}{1}{0}", quote, key));
      if (at == text_.npos) continue;
      const std::string_view rest = trim(std::string_view(text_).substr(at + key.size() + 2));
      if (rest.starts_with(':')) return trim(rest.substr(1));
    }
    reject(fmt::format("lacks \"{}\"", key));
  }

  std::string_view inside(std::string_view value, char open, char close) const {
    const std::size_t end = value.find(close, 1);
    if (!value.starts_with(open) || end == value.npos) reject("is malformed");
    return value.substr(1, end - 1);
  }

  std::string path_;
  std::string_view remedy_;
  std::string text_;
};

Array read_npy_header(Input& input, std::string_view remedy) {
  const NpyHeader header(input, remedy);
  Array array{.column_major = header.column_major(), .shape = header.shape()};
  header.read_type(array);
  return array;
}

}  // namespace

bool is_npy(const Input& input) { return input.start().starts_with(kMagic); }

Array read_npy(Input& input) {
  Array array = read_npy_header(
      input,
      "Save plain numbers, as array.astype(\"float32\") gives, or labels as array.astype(str).");
  read_elements(input, array);
  return array;
}

std::optional<NpyLayout> inspect_npy(const std::string& path, std::string_view remedy) {
  Input input(path);
  if (!is_npy(input)) return {};
  return NpyLayout{read_npy_header(input, remedy), input.position()};
}

}  // namespace tutti::detail
