#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/trainer.h"

namespace tutti::test {

/// Runs the real program, by default on a table of 50 rows, in batches of 4, with tiny layers.
class TrainMlp : public TrainerTest {
 protected:
  TrainMlp();

  /// `launcher`, the program, the small set-up and then `flags`, which may override it.
  Words command(Words launcher, const std::string& flags) const;
  static Words mpirun(int ranks);

  /// Expects success. More than one rank runs under tutti-run.
  Finished train(int ranks, const std::string& flags) const;
  /// The bytes of the --output of such a run.
  std::string weights(int ranks, const std::string& flags) const;
  std::int64_t step_in(const std::string& checkpoint) const;
};

}  // namespace tutti::test
