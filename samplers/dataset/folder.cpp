#include "samplers/dataset/folder.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <tuple>
#include <vector>

#include "core/base/fail.h"
#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

namespace fs = std::filesystem;

/// In the order of preference, where a folder has its data in several.
enum class Format { Idx, Npy, Delimited, Unknown };
enum class Role { Unstated, Features, Labels };
enum class Split { Unstated, Train, Test, Validation };

/// What the words in a file's name say.
struct FileName {
  std::string path;
  Format format = Format::Unknown;
  Role role = Role::Unstated;
  Split split = Split::Unstated;
  bool gzipped = false;
  /// The words that a file of features shares with its file of labels.
  std::string stem;

  explicit FileName(const fs::path& file) : path(file) {
    const std::string name = lower_case(file.filename().string());
    for (std::size_t begin = 0; begin < name.size();) {
      const std::size_t end = std::min(name.find_first_of("-_. ", begin), name.size());
      take(std::string_view(name).substr(begin, end - begin));
      begin = end + 1;
    }
  }

  void take(std::string_view word) {
    if (word == "gz") {
      gzipped = true;
    } else if (word == "ubyte" || (word.starts_with("idx") && word.size() <= 4)) {
      format = Format::Idx;
    } else if (is_one_of(word, {"npy", "csv", "tsv"})) {
      format = word == "npy" ? Format::Npy : Format::Delimited;
    } else if (is_one_of(word, {"y", "label", "labels", "target", "targets"})) {
      role = Role::Labels;
    } else if (is_one_of(word, {"x", "image", "images", "features", "inputs", "data"})) {
      if (role == Role::Unstated) role = Role::Features;
    } else {
      if (is_one_of(word, {"train", "training"})) split = Split::Train;
      if (is_one_of(word, {"test", "testing", "t10k"})) split = Split::Test;
      if (is_one_of(word, {"val", "valid", "validation"})) split = Split::Validation;
      stem.append(word).append(" ");
    }
  }
};

/// The data files, best first: a plain one comes before its gzipped copy.
std::vector<FileName> list_files(const fs::path& folder, std::error_code& error) {
  std::vector<FileName> files;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end;
       !error && entry != end; entry.increment(error)) {
    const fs::path name = entry->path().filename();
    FileName file(folder / name);
    if (file.format == Format::Unknown || name.string().starts_with('.')) continue;
    if (!is_folder(file.path)) files.push_back(std::move(file));
  }
  std::ranges::sort(files, {}, [](const FileName& file) {
    return std::tie(file.format, file.gzipped, file.path);
  });
  return files;
}

/// The one file of features for `split`, or nothing.
std::string choose(const std::vector<FileName>& files, Split split, const std::string& folder) {
  std::map<std::string, std::string> by_stem;
  for (const FileName& file : files) {
    if (file.format == files.front().format && file.role != Role::Labels && file.split == split) {
      by_stem.emplace(file.stem, file.path);
    }
  }
  if (by_stem.size() <= 1) return by_stem.empty() ? "" : by_stem.begin()->second;
  std::vector<std::string> names;
  names.reserve(by_stem.size());
  for (const auto& [stem, path] : by_stem) names.push_back(fs::path(path).filename());
  refuse("{} holds several data sets: {}. Name one file instead of the folder.", folder,
         list_some(names));
}

}  // namespace

bool is_folder(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

FolderFiles find_splits(const std::string& folder) {
  std::error_code error;
  const std::vector<FileName> files = list_files(folder, error);
  if (error) fail(ErrorKind::Io, "cannot read {}: {}", folder, error.message());
  FolderFiles found{choose(files, Split::Train, folder), choose(files, Split::Test, folder)};
  if (found.train.empty()) found.train = choose(files, Split::Unstated, folder);
  if (found.test.empty()) found.test = choose(files, Split::Validation, folder);
  if (found.train.empty() && found.test.empty()) {
    fail(ErrorKind::Io,
         "{} holds no data set. Name a file, or a folder with files such as "
         "train-images-idx3-ubyte.gz, x_train.npy or train.csv.",
         folder);
  }
  return found;
}

std::string find_label_file(const std::string& features) {
  const FileName mine(features);
  if (mine.role == Role::Labels) return "";
  std::error_code error;  // A folder that cannot be listed offers no partner.
  for (const FileName& file : list_files(fs::path(features).parent_path(), error)) {
    if (file.role == Role::Labels && file.format == mine.format && file.stem == mine.stem) {
      return file.path;
    }
  }
  return "";
}

}  // namespace tutti::detail
