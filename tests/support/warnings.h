#pragma once

#include <functional>
#include <string>

#include <gtest/gtest.h>

namespace tutti::test {

/// What this process writes to standard error during `action`.
inline std::string warnings_of(const std::function<void()>& action) {
  ::testing::internal::CaptureStderr();
  EXPECT_NO_THROW(action());
  return ::testing::internal::GetCapturedStderr();
}

}  // namespace tutti::test
