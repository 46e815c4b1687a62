#pragma once

#include <string>
#include <vector>

#include "tests/support/trainer.h"

namespace tutti::test {

/// Runs the real program. The scratch folder has the recorded model as "tiny", with 37 ids and 12
/// positions, and its 219 recorded ids as "ids.npy", which are the default data.
class TrainGpt2 : public TrainerTest {
 protected:
  TrainGpt2();

  /// `launcher`, the program, the small set-up and then `flags`, which may override it.
  Words command(Words launcher, const std::string& flags) const;
  /// Expects success. More than one rank runs under tutti-run.
  Finished train(int ranks, const std::string& flags, const Variables& variables = {}) const;
  /// The bytes of the weights in the --output of such a run.
  std::string weights(int ranks, const std::string& flags, const Variables& variables = {}) const;
  /// Expects two ranks to fail before their first step, and to give `cause` once.
  void expect_refusal(const std::string& flags, const std::string& cause) const;
  std::int64_t step_in(const std::string& checkpoint) const;

  /// Part of the small set-up, unless a test clears it.
  std::string rate = "--lr 0.01";
};

/// The field `name` of each line of --json that has it.
std::vector<double> column(const Finished& finished, const std::string& name);
/// How far the logits of the model in `folder` are from the "logits" that the file `recorded` has
/// for its "ids".
float logit_error(const std::string& folder, const std::string& recorded);

}  // namespace tutti::test
