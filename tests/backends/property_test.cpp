// Random sequences of collectives against the serial model. RC_PARAMS="seed=N max_success=M" varies
// the search; a failure is shrunk and printed with the means to repeat it.
#include <cstdlib>
#include <deque>
#include <random>
#include <thread>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "tests/conformance/trial.h"
#include "tests/support/ranks.h"

namespace tutti::test {

void showValue(const Case& call, std::ostream& out) { out << describe(call); }  // For RapidCheck.

namespace {

rc::Gen<Case> any_case(int size) {
  return rc::gen::exec([size] {
    const auto below = [](int limit) {
      return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, limit));
    };
    Case call;
    call.kind = static_cast<CollectiveKind>(below(static_cast<int>(CollectiveKind::Barrier) + 1));
    call.count = below(1 << below(16));
    call.dtype = static_cast<DType>(below(static_cast<int>(DType::Bool) + 1));
    call.op = static_cast<Op>(below(static_cast<int>(Op::Xor) + 1));
    if (!is_allowed(call.dtype, call.op)) call.op = Op::Sum;
    call.root = below(size);
    call.memory = static_cast<Memory>(std::max(0, below(6) - 3));
    call.in_place = below(2) == 1;
    call.seed = below(1 << 30);
    return call;
  });
}

/// Each rank decides for itself when to dawdle, what to make async, and when to wait.
void play(const Communicator& world, const std::vector<Case>& calls) {
  std::deque<Trial> trials;
  for (Case call : calls) {
    std::mt19937 random(call.seed + world.rank());
    if (random() % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 8000));
    call.is_async = random() % 2 == 0;
    trials.emplace_back(world, call);
    if (random() % 3 == 0) trials[random() % trials.size()].check();
  }
  for (Trial& trial : trials) trial.check();
}

TEST(Property, RandomSequencesMatchTheModel) {
  setenv("RC_PARAMS", "seed=1 max_success=60 max_size=30", 0);
  EXPECT_TRUE(rc::check([] {
    const int size = *rc::gen::element(2, 3, 4, 5, 7);
    const std::string backend = *rc::gen::element<std::string>("shm", "tcp");
    setenv("TUTTI_CHUNK_BYTES", *rc::gen::element<const char*>("", "192", "4096"), 1);
    const auto calls = *rc::gen::container<std::vector<Case>>(any_case(size));
    on_ranks(size, [&](Communicator& world) { play(world, calls); }, {.backend = backend});
  }));
  unsetenv("TUTTI_CHUNK_BYTES");
}

}  // namespace
}  // namespace tutti::test
