#include "core/checkpoint/header.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <set>

#include <nlohmann/json.hpp>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr std::size_t kMostDimensions = 64;
/// Indexed by `DType`.
constexpr std::array<std::string_view, 11> kTypeNames = {"F16", "BF16", "F32", "F64", "I8",  "U8",
                                                         "I32", "U32",  "I64", "U64", "BOOL"};

struct UnsupportedType {
  std::string_view name;
  std::uint64_t bits;
};
/// The rest of the format's types. Their widths let such a tensor's bytes be checked all the same.
constexpr auto kUnsupportedTypes = std::to_array<UnsupportedType>({{"I16", 16},
                                                                   {"U16", 16},
                                                                   {"C64", 64},
                                                                   {"F4", 4},
                                                                   {"F6_E2M3", 6},
                                                                   {"F6_E3M2", 6},
                                                                   {"F8_E4M3", 8},
                                                                   {"F8_E4M3FNUZ", 8},
                                                                   {"F8_E5M2", 8},
                                                                   {"F8_E5M2FNUZ", 8},
                                                                   {"F8_E8M0", 8}});

/// Nothing if a length is negative, the product overflows, or the elements end within a byte.
std::optional<std::uint64_t> bytes_of(const std::vector<std::int64_t>& shape, std::uint64_t bits) {
  for (const std::int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(bits, length, &bits)) return {};
  }
  if (bits % 8 != 0) return {};
  return bits / 8;
}

/// Takes the parser's events, so that memory goes only to what a valid header could hold.
/// Depth 1 is the list of tensors, 2 a tensor or the metadata, and 3 a shape or a pair of offsets.
class HeaderReader final : public nlohmann::json_sax<Json> {
 public:
  explicit HeaderReader(const std::string& path) : path_(path) {}

  Header finish() {
    std::ranges::sort(header_.tensors, {}, [](const StoredTensor& tensor) {
      return std::pair(tensor.begin, tensor.end);
    });
    std::uint64_t end = 0;
    for (const StoredTensor& tensor : header_.tensors) {
      name_ = tensor.info.name;
      if (tensor.begin != end) reject(tensor.begin < end ? "overlaps another" : "follows a gap");
      end = tensor.end;
    }
    return std::move(header_);
  }

  [[noreturn]] void reject(std::string_view fault) const {
    const std::string subject = name_.empty() ? "its header" : fmt::format("\"{:.200}\"", name_);
    fail(ErrorKind::BadData, "{} is damaged, or is not a safetensors file: {} {}", path_, subject,
         fault);
  }

  bool key(std::string& text) override {
    if (depth_ == 1) name_ = text;
    if (depth_ == 2) field_ = text;
    return true;
  }

  bool start_object(std::size_t /*elements*/) override {
    if (depth_ >= 2) other_value();
    if (depth_ == 1) tensor_ = {};
    return descend();
  }

  bool end_object() override {
    if (--depth_ == 1 && name_ != kMetadataKey) add_tensor();
    return true;
  }

  bool start_array(std::size_t /*elements*/) override {
    if (depth_ == 2 && numbers() != nullptr) {
      numbers()->emplace();
    } else {
      other_value();
    }
    return descend();
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && name_ == kMetadataKey) {
      header_.metadata[field_] = std::move(text);
    } else if (depth_ == 2 && field_ == "dtype") {
      tensor_.dtype = std::move(text);
    } else {
      other_value();
    }
    return true;
  }

  bool number_unsigned(std::uint64_t number) override {
    if (depth_ != 3 || numbers() == nullptr) return other_value();
    std::vector<std::int64_t>& list = numbers()->value();
    if (number > std::numeric_limits<std::int64_t>::max() || list.size() == kMostDimensions) {
      reject("has too large a " + field_);
    }
    list.push_back(static_cast<std::int64_t>(number));
    return true;
  }

  bool null() override { return (depth_ == 1 && name_ == kMetadataKey) || other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(std::int64_t /*value*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return other_value();
  }
  bool binary(Json::binary_t& /*value*/) override { return other_value(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    name_.clear();
    reject(fmt::format("is not valid JSON at byte {}", position));
  }

 private:
  using Numbers = std::optional<std::vector<std::int64_t>>;
  struct Fields {
    std::string dtype;
    Numbers shape;
    Numbers offsets;
  };

  Numbers* numbers() {
    if (name_ == kMetadataKey) return nullptr;
    if (field_ == "shape") return &tensor_.shape;
    return field_ == "data_offsets" ? &tensor_.offsets : nullptr;
  }

  bool descend() {
    if (++depth_ > 16) reject("is nested too deeply");
    return true;
  }

  /// A value with no meaning is allowed only in a tensor's unknown fields.
  bool other_value() {
    if (depth_ < 2) reject("is not a JSON object");
    if (name_ == kMetadataKey) reject("holds a value that is not text");
    if (field_ == "dtype" || numbers() != nullptr) reject("has a malformed " + field_);
    return true;
  }

  /// Gives the bits of an element.
  std::uint64_t set_type(TensorInfo& info) const {
    if (const auto* type = std::ranges::find(kTypeNames, tensor_.dtype); type != kTypeNames.end()) {
      info.dtype = static_cast<DType>(type - kTypeNames.begin());
      return 8 * size_of(info.dtype);
    }
    const auto* type = std::ranges::find(kUnsupportedTypes, tensor_.dtype, &UnsupportedType::name);
    if (type == kUnsupportedTypes.end()) {
      reject(fmt::format("has the unknown type {:.20}", tensor_.dtype));
    }
    info.unsupported_type = type->name;
    return type->bits;
  }

  void add_tensor() {
    if (tensor_.dtype.empty() || !tensor_.shape || !tensor_.offsets ||
        tensor_.offsets->size() != 2) {
      reject("lacks a dtype, a shape or its two data_offsets");
    }
    StoredTensor tensor{{name_, DType::UInt8, *tensor_.shape},
                        static_cast<std::uint64_t>(tensor_.offsets->front()),
                        static_cast<std::uint64_t>(tensor_.offsets->back())};
    const std::uint64_t bits = set_type(tensor.info);
    if (tensor.end < tensor.begin ||
        bytes_of(tensor.info.shape, bits) != tensor.end - tensor.begin) {
      reject(fmt::format("is {}, which does not fit bytes {} to {}", type_and_shape(tensor.info),
                         tensor.begin, tensor.end));
    }
    const auto [place, is_new] = places_.try_emplace(name_, header_.tensors.size());
    if (is_new) {
      header_.tensors.push_back(tensor);
      return;
    }
    const StoredTensor& first = header_.tensors[place->second];
    if (first.begin != tensor.begin || type_and_shape(first.info) != type_and_shape(tensor.info)) {
      reject("is listed twice");
    }
  }

  const std::string& path_;
  Header header_;
  std::map<std::string, std::size_t> places_;
  int depth_ = 0;
  std::string name_;
  std::string field_;
  Fields tensor_;
};

std::string quote(const std::string& text, const std::string& name) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    refuse("cannot save \"{}\": names and text must be UTF-8. Save other bytes as a view.", name);
  }
}

std::string join(const std::vector<std::int64_t>& numbers, std::string_view separator) {
  std::string text;
  for (const std::int64_t number : numbers) {
    text += fmt::format("{}{}", text.empty() ? "" : separator, number);
  }
  return text;
}

}  // namespace

Header parse_header(std::string_view text, const std::string& path) {
  HeaderReader reader(path);
  // The JSON parser would take a zero byte for the end, and accept anything behind it.
  if (text.find('\0') != text.npos) reader.reject("holds a zero byte");
  Json::sax_parse(text, &reader);
  return reader.finish();
}

std::string format_header(const Header& header) {
  std::string text;
  for (const auto& [key, value] : header.metadata) {
    text += fmt::format("{}{}:{}", text.empty() ? "" : ",", quote(key, key), quote(value, key));
  }
  text = fmt::format(R"({{"{}":{{{}}})", kMetadataKey, text);
  std::set<std::string_view> names = {kMetadataKey};
  for (const auto& [info, begin, end] : header.tensors) {
    if (!names.insert(info.name).second) refuse("the name \"{}\" is taken already", info.name);
    text += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                        quote(info.name, info.name), kTypeNames[static_cast<int>(info.dtype)],
                        join(info.shape, ","), begin, end);
  }
  text += '}';
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > kLargestHeader) {
    refuse("names and text take {} bytes, but safetensors allows {}. Save long text as a view.",
           text.size(), kLargestHeader);
  }
  return text;
}

std::string type_and_shape(const TensorInfo& info) {
  const std::string& other = info.unsupported_type;
  return fmt::format("{}[{}]", other.empty() ? to_string(info.dtype) : other,
                     join(info.shape, ", "));
}

void require_supported(const TensorInfo& info, const std::string& path) {
  if (info.unsupported_type.empty()) return;
  fail(ErrorKind::BadData,
       "{}: \"{:.200}\" has the type {}, which Tutti lacks. Save it as F32 or I64.", path,
       info.name, info.unsupported_type);
}

TensorInfo info_of(const std::string& name, ConstView data,
                   const std::vector<std::int64_t>& shape) {
  TensorInfo info{name, data.dtype(), shape};
  if (shape.empty() && data.count() != 1) info.shape = {static_cast<std::int64_t>(data.count())};
  if (bytes_of(info.shape, 8 * size_of(info.dtype)) != data.size_bytes() ||
      shape.size() > kMostDimensions) {
    refuse("\"{}\" has {} elements, which do not fit the shape {}", name, data.count(),
           type_and_shape(info));
  }
  return info;
}

}  // namespace tutti::detail
