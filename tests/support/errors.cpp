#include "tests/support/errors.h"

#include <gtest/gtest.h>

namespace tutti::test {

Error expect_error(ErrorKind kind, std::initializer_list<std::string_view> words,
                   const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view text = error.what();
    EXPECT_EQ(error.kind(), kind) << text;
    for (const std::string_view word : words) {
      EXPECT_NE(text.find(word), text.npos) << '"' << word << "\" is not in: " << text;
    }
    return error;
  }
  ADD_FAILURE() << "no error was thrown";
  return {kind, "no error was thrown"};
}

}  // namespace tutti::test
