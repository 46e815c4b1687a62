// The suite on an outside backend that runs collectives itself, and proof that it is offered them.

#include <gtest/gtest.h>

#include "tests/conformance/native_backend.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/trial.h"

namespace tutti::test {
namespace {

/// Checks one large call, and returns how many operations it gave the backend.
int offered(CollectiveKind kind, bool is_async, bool blocking) {
  const int before = native_operations(kind, blocking);
  Trial(world(), {.kind = kind, .count = 100'000, .dtype = DType::Int32, .is_async = is_async})
      .check();
  return native_operations(kind, blocking) - before;
}

TEST(Native, MayBlockOnlyIfEveryRankDoes) {
  for (int number = 0; number < static_cast<int>(CollectiveKind::Barrier); ++number) {
    SCOPED_TRACE(number);
    const auto kind = static_cast<CollectiveKind>(number);
    EXPECT_EQ(offered(kind, false, true), 1);
    EXPECT_EQ(offered(kind, true, false), 1);
    EXPECT_EQ(offered(kind, world().rank() == 1, false), 1);
  }
}

}  // namespace
}  // namespace tutti::test

int main(int argc, char** argv) {
  return tutti::test::run_conformance_suite(
      argc, argv,
      {.backend = "native", .backends = {{"native", tutti::test::make_native_backend}}});
}
