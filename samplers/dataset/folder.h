// Telling by their names which files belong together.
#pragma once

#include <string>

namespace tutti::detail {

/// Files of features. Either may be empty, but not both.
struct FolderFiles {
  std::string train;
  std::string test;
};

bool is_folder(const std::string& path);
FolderFiles find_splits(const std::string& folder);

/// The file beside `features` whose name pairs with it, as y_train.npy does with x_train.npy, or
/// train-labels-idx1-ubyte.gz with train-images-idx3-ubyte.gz. Empty if there is none.
std::string find_label_file(const std::string& features);

}  // namespace tutti::detail
