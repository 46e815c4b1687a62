// What the tests of train_mlp and train_gpt2 share.
#pragma once

#include <sstream>
#include <string>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/support/launch.h"
#include "tests/support/scratch.h"

namespace tutti::test {

/// The text of a field in a line of --json.
inline std::string json_field(const std::string& line, const std::string& name) {
  const std::string key = fmt::format("\"{}\": ", name);
  const std::string rest = line.substr(line.find(key)).substr(key.size());
  return rest.substr(0, rest.find_first_of(",}"));
}

inline std::size_t count_of(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != text.npos; ++at) ++count;
  return count;
}

class TrainerTest : public testing::Test {
 protected:
  /// Splits `text` at spaces. A word that begins with @ is a file in the scratch folder.
  Words words(const std::string& text) const {
    Words result;
    std::istringstream stream(text);
    for (std::string word; stream >> word;) {
      result.push_back(word.starts_with('@') ? scratch.path(word.substr(1)) : word);
    }
    return result;
  }

  static void await_text(const Process& job, const std::string& text, std::size_t times = 1) {
    EXPECT_TRUE(eventually([&] { return count_of(job.out() + job.err(), text) >= times; }))
        << text << '\n'
        << job.err();
  }

  Scratch scratch;
};

}  // namespace tutti::test
