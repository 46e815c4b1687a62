#include "examples/train_mlp/predictions.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <regex>
#include <system_error>

#include <fmt/core.h>

#include <tutti/helpers.h>

namespace {

/// Whether a spreadsheet would run `name` as a formula, or turn it into a number, a date or a truth
/// value. A small whole number comes out as it went in.
bool needs_apostrophe(const std::string& name) {
  static const std::regex kWhole("0|-?[1-9][0-9]{0,10}");
  static const std::regex kActive(
      "[-=+@'#$(.,0-9\\t\\r]|\u20AC|\u00A3|\u00A5|\uFF1D|\uFF0B|\uFF0D|\uFF20|(true|false)$|"
      "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
      "(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?[-/. ]*[0-9]",
      std::regex::icase);
  const std::string start = name.substr(0, 32);
  return !std::regex_match(start, kWhole) &&
         std::regex_search(start, kActive, std::regex_constants::match_continuous);
}

std::string as_cell(const std::string& name) {
  std::string text = needs_apostrophe(name) ? '\'' + name : name;
  if (text.find_first_of(",;\"\t\r\n") == text.npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string as_csv(const Predictions& predictions, std::vector<std::string> classes) {
  const auto is_ascii = [](const std::string& name) {
    return std::ranges::all_of(name, [](char byte) { return (byte & 0x80) == 0; });
  };
  // Excel takes a file for UTF-8 only if it begins with the byte-order mark.
  std::string text = std::ranges::all_of(classes, is_ascii) ? "" : "\uFEFF";
  text += "row,class,probability\n";
  std::ranges::transform(classes, classes.begin(), as_cell);
  for (std::size_t row = 0; row < predictions.classes.size(); ++row) {
    text += fmt::format("{},{},{:.6f}\n", row + 1, classes[predictions.classes[row]],
                        predictions.probabilities[row]);
  }
  return text;
}

}  // namespace

void write_predictions(const tutti::Communicator& world, const Predictions& predictions,
                       const std::vector<std::string>& classes, const std::string& path) {
  tutti::on_main(world, [&] {
    const std::string text = as_csv(predictions, classes);
    std::FILE* file = path.empty() ? stdout : std::fopen(path.c_str(), "we");
    bool is_written = file != nullptr && std::fwrite(text.data(), text.size(), 1, file) == 1;
    if (file != nullptr) is_written &= (path.empty() ? std::fflush(file) : std::fclose(file)) == 0;
    if (is_written) return;
    const int cause = errno;
    throw std::system_error(
        cause, std::generic_category(),
        "cannot write the predictions to " + (path.empty() ? "standard output" : path));
  });
}
