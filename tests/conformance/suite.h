// The tests that every backend must pass. All ranks run them together.
#pragma once

#include <tutti/comm.h>

namespace tutti::test {

/// The whole `main` of a conformance program: `PROGRAM spawn|launched RANKS BACKEND [GoogleTest
/// flags]`. The job must turn out to have that many ranks, and a backend of that name.
int run_conformance_suite(int argc, char** argv, const InitOptions& options = {});

/// For the tests.
const Communicator& world();

}  // namespace tutti::test
