#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "tests/support/launch.h"
#include "tests/support/scratch.h"

namespace tutti::test {

/// Runs the real program, by default on a table of 50 rows, in batches of 4, with tiny layers.
class TrainMlp : public testing::Test {
 protected:
  TrainMlp();

  /// Splits `text` at spaces. A word that begins with @ is a file in the scratch folder.
  Words words(const std::string& text) const;
  /// `launcher`, the program, the small set-up and then `flags`, which may override it.
  Words command(Words launcher, const std::string& flags) const;
  static Words mpirun(int ranks);

  /// Expects success. More than one rank runs under tutti-run.
  Finished train(int ranks, const std::string& flags) const;
  /// The bytes of the --output of such a run.
  std::string weights(int ranks, const std::string& flags) const;
  std::int64_t step_in(const std::string& checkpoint) const;

  Scratch scratch;
};

/// The text of a field in a line of --json.
std::string json_field(const std::string& line, const std::string& name);
std::size_t count_of(const std::string& text, const std::string& part);

}  // namespace tutti::test
