// Functions rather than macros, so that no test's object file depends on where the clone is.
#pragma once

#include <string>

namespace tutti::test {

/// The path of `name` under tests/data.
std::string data_path(const std::string& name);
/// The path of `name` under the build folder, such as "tutti-run". TUTTI_TEST_PROGRAM_DIR
/// names that folder if it has moved.
std::string program_path(const std::string& name);

}  // namespace tutti::test
