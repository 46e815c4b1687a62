// N-dimensional arrays as they lie in IDX and .npy files.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "samplers/formats/table.h"

namespace tutti::detail {

struct Array {
  std::string path = {};
  /// As in NumPy: 'b' for bool, 'i' and 'u' for integers, 'f' for floats, 'S' and 'U' for text.
  char kind = 'u';
  std::size_t item_size = 1;
  bool big_endian = false;
  bool column_major = false;
  std::vector<std::size_t> shape = {};
  std::shared_ptr<void> memory = {};
};

bool is_idx(const Input& input);
bool is_npy(const Input& input);
Array read_idx(Input& input);
Array read_npy(Input& input);
/// Reads the elements that `array` describes, which end the file. There must be at least one.
void read_elements(Input& input, Array& array);

/// The first dimension counts samples; the others are flattened in row-major order.
Table pair_arrays(const Array& features, const Array& labels, const std::string& encoding,
                  Notes& notes);
/// All of `array` as features, with no labels.
Table unlabelled_array(const Array& array);
/// A matrix whose column `label` holds the labels.
Table split_array(const Array& matrix, const std::string& label, Notes& notes);

}  // namespace tutti::detail
