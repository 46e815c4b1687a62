#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include <tutti/error.h>

namespace tutti::test {

/// Expects `action` to throw an `Error` of this kind whose text holds all `words`, and returns it.
Error expect_error(ErrorKind kind, std::initializer_list<std::string_view> words,
                   const std::function<void()>& action);

}  // namespace tutti::test
