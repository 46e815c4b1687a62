#include "tests/support/paths.h"

namespace tutti::test {

std::string data_path(const std::string& name) { return TUTTI_TEST_DATA_DIR "/" + name; }

std::string program_path(const std::string& name) { return TUTTI_PROGRAM_DIR "/" + name; }

}  // namespace tutti::test
