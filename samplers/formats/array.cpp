#include "samplers/formats/array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "core/base/fail.h"
#include "samplers/formats/encoding.h"
#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

std::string name_shape(const Array& array) {
  std::string text;
  for (const std::size_t length : array.shape) {
    text += fmt::format("{}{}", text.empty() ? "" : ", ", length);
  }
  return fmt::format("({})", text);
}

std::string place_of(const Array& array, std::size_t row, std::size_t column) {
  return fmt::format("{}, row {}, column {}", array.path, row + 1, column + 1);
}

/// An array seen as a matrix with one row for each sample.
class Rows {
 public:
  explicit Rows(const Array& array) : array_(array) {
    for (std::size_t dim = 1; dim < array.shape.size(); ++dim) width_ *= array.shape[dim];
  }

  std::size_t count() const { return array_.shape.front(); }
  std::size_t width() const { return width_; }

  /// How many elements after a row's first one its `column` lies.
  std::size_t offset(std::size_t column) const {
    if (!array_.column_major) return column;
    std::size_t place = 0;
    for (std::size_t dim = array_.shape.size() - 1; dim > 0; --dim) {
      place = place * array_.shape[dim] + column % array_.shape[dim];
      column /= array_.shape[dim];
    }
    return place * count();
  }

  const char* item(std::size_t row, std::size_t offset) const {
    const std::size_t index = (array_.column_major ? row : row * width_) + offset;
    return static_cast<const char*>(array_.memory.get()) + index * array_.item_size;
  }

  template <class T>
  T load(const char* item) const {
    std::array<char, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), item, sizeof(T));
    if (array_.big_endian) std::ranges::reverse(bytes);
    return std::bit_cast<T>(bytes);
  }

  double number(std::size_t row, std::size_t offset) const {
    const char* at = item(row, offset);
    switch (array_.kind) {
      case 'b':
        return *at != 0 ? 1 : 0;
      case 'i':
        return by_size<std::int8_t, std::int16_t, std::int32_t, std::int64_t>(at);
      case 'u':
        return by_size<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(at);
      default:
        if (array_.item_size == 2) return static_cast<float>(load<float16>(at));
        return by_size<float, double>(at);
    }
  }

  /// An element of a text array, not yet decoded. Zeros pad it.
  std::string_view text(std::size_t row) const {
    const char* at = item(row, 0);
    if (array_.kind == 'S') return {at, ::strnlen(at, array_.item_size)};
    std::size_t size = 0;
    while (size < array_.item_size && load<char32_t>(at + size) != 0) size += sizeof(char32_t);
    return {at, size};
  }

 private:
  template <class T, class... Wider>
  double by_size(const char* item) const {
    if constexpr (sizeof...(Wider) > 0) {
      if (array_.item_size != sizeof(T)) return by_size<Wider...>(item);
    }
    return static_cast<double>(load<T>(item));
  }

  const Array& array_;
  std::size_t width_ = 1;
};

bool holds_text(const Array& array) { return array.kind == 'S' || array.kind == 'U'; }

/// All columns but `left_out`. Bytes stay bytes.
Matrix features_of(const Array& array, std::optional<std::size_t> left_out) {
  if (holds_text(array)) {
    fail(ErrorKind::BadData, "{} holds text, but features must be numbers", array.path);
  }
  const Rows rows(array);
  const bool bytes = array.kind == 'u' && array.item_size == 1;
  const bool floats = array.kind == 'f' && array.item_size == 4 && !array.big_endian;
  Matrix matrix{rows.count(), rows.width() - (left_out ? 1 : 0),
                bytes ? DType::UInt8 : DType::Float32, array.memory};
  const auto file_column = [&](std::size_t column) {
    return left_out && column >= *left_out ? column + 1 : column;
  };

  if (!(bytes || floats) || array.column_major || left_out) {
    require_room(rows.count() * rows.width() * (array.item_size + size_of(matrix.dtype)),
                 array.path);
    matrix = make_matrix(matrix.rows, matrix.columns, matrix.dtype);
    // In blocks of rows, so that the side that is strided stays in the cache.
    constexpr std::size_t kBlock = 64;
    for (std::size_t first = 0; first < matrix.rows; first += kBlock) {
      for (std::size_t column = 0; column < matrix.columns; ++column) {
        const std::size_t offset = rows.offset(file_column(column));
        for (std::size_t row = first; row < std::min(first + kBlock, matrix.rows); ++row) {
          const std::size_t index = row * matrix.columns + column;
          if (bytes) {
            static_cast<char*>(matrix.memory.get())[index] = *rows.item(row, offset);
          } else {
            static_cast<float*>(matrix.memory.get())[index] = rows.number(row, offset);
          }
        }
      }
    }
  }
  if (array.kind == 'f') {
    const std::span<float> values = matrix.view().as<float>();
    const std::size_t index =
        std::ranges::find_if(values, [](float value) { return !std::isfinite(value); }) -
        values.begin();
    if (index < values.size()) {
      const std::size_t row = index / matrix.columns;
      const std::size_t column = file_column(index % matrix.columns);
      fail(ErrorKind::BadData, "{}: {} is not a finite float32. Correct it, or remove the row.",
           place_of(array, row, column), rows.number(row, rows.offset(column)));
    }
  }
  return matrix;
}

Labels labels_in(const Array& array, std::size_t column) {
  const Rows rows(array);
  const std::size_t offset = rows.offset(column);
  std::size_t row = 0;
  const Labels::Locate locate = [&] { return place_of(array, row, column); };
  Labels labels;
  for (; row < rows.count(); ++row) labels.add(rows.number(row, offset), locate);
  return labels;
}

/// NumPy's strings are UCS-4. Its bytes are guessed label by label, because one name that the
/// element's size cut in the middle of a character must not change how the others read.
Labels text_labels(const Array& array, const std::string& encoding, Notes& notes) {
  const Rows rows(array);
  const Encoding ucs4{array.big_endian ? "UCS-4BE" : "UCS-4LE", sizeof(char32_t)};
  const std::size_t earlier_notes = notes.size();
  std::unordered_map<std::string_view, std::string> decoded;
  std::size_t row = 0;
  const Labels::Locate locate = [&] { return place_of(array, row, 0); };
  Labels labels;
  for (; row < rows.count(); ++row) {
    const std::string_view bytes = rows.text(row);
    const auto [label, is_new] = decoded.try_emplace(bytes);
    if (is_new) {
      const Decoder decoder(array.kind == 'U' ? ucs4 : choose_encoding(encoding, bytes, row + 1),
                            array.path);
      if (notes.size() == earlier_notes) decoder.add_note(notes);
      label->second = decoder.decode(std::string(bytes), row + 1);
    }
    labels.add(trim(label->second), locate);
  }
  return labels;
}

Labels one_hot_labels(const Array& array) {
  const Rows rows(array);
  std::size_t row = 0;
  const Labels::Locate locate = [&] { return fmt::format("{}, row {}", array.path, row + 1); };
  Labels labels;
  for (; row < rows.count(); ++row) {
    std::size_t zeros = 0;
    std::optional<std::size_t> hot;
    for (std::size_t column = 0; column < rows.width() && !holds_text(array); ++column) {
      const double value = rows.number(row, rows.offset(column));
      if (value == 0) ++zeros;
      if (value == 1) hot = column;
    }
    if (!hot || zeros + 1 != rows.width()) {
      fail(ErrorKind::BadData,
           "{}: labels of shape {} must be one-hot, and this row is not. Save one label a sample.",
           locate(), name_shape(array));
    }
    labels.add(static_cast<double>(*hot), locate);
  }
  return labels;
}

}  // namespace

void read_elements(Input& input, Array& array) {
  array.path = input.path();
  std::uint64_t bytes = array.item_size;
  for (const std::size_t length : array.shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes)) {
      fail(ErrorKind::BadData, "{} is damaged: its header claims the shape {}", array.path,
           name_shape(array));
    }
  }
  if (array.shape.empty() || bytes == 0) {
    fail(ErrorKind::BadData, "{} holds no samples: its shape is {}", array.path, name_shape(array));
  }
  array.memory = input.read_rest(bytes);
}

Table pair_arrays(const Array& features, const Array& labels, const std::string& encoding,
                  Notes& notes) {
  if (features.shape.front() != labels.shape.front()) {
    fail(
        ErrorKind::BadData,
        "{} has the shape {}, but {} has {}. Both must count the samples in their first dimension.",
        features.path, name_shape(features), labels.path, name_shape(labels));
  }
  Table table{features_of(features, {})};
  if (Rows(labels).width() != 1) {
    table.labels = one_hot_labels(labels);
  } else {
    table.labels = holds_text(labels) ? text_labels(labels, encoding, notes) : labels_in(labels, 0);
  }
  return table;
}

Table unlabelled_array(const Array& array) { return {features_of(array, {})}; }

Table split_array(const Array& matrix, const std::string& label, Notes& notes) {
  if (matrix.shape.size() != 2 || matrix.shape.back() < 2) {
    refuse(
        "{} has the shape {}, so its labels must be in another file. Set the label option to it.",
        matrix.path, name_shape(matrix));
  }
  const std::optional<std::size_t> column = column_by_number(label, 0, matrix.shape.back());
  if (!column) {
    refuse("{} has no column {} for the labels. Give a number from 1 to {}, or a file.",
           matrix.path, label, matrix.shape.back());
  }
  notes.push_back(fmt::format("{}: the labels are in column {}.", matrix.path, *column + 1));
  return {.features = features_of(matrix, column),
          .labels = labels_in(matrix, *column),
          .label_position = column};
}

}  // namespace tutti::detail
