#include "tests/support/paths.h"

#include "core/base/environment.h"

namespace tutti::test {

std::string data_path(const std::string& name) { return TUTTI_TEST_DATA_DIR "/" + name; }

std::string program_path(const std::string& name) {
  return detail::env_text("TUTTI_TEST_PROGRAM_DIR").value_or(TUTTI_PROGRAM_DIR) + '/' + name;
}

}  // namespace tutti::test
