// The suite on a backend that knows only the public headers.

#include "socket_backend.h"
#include "tests/conformance/suite.h"

int main(int argc, char** argv) {
  return tutti::test::run_conformance_suite(
      argc, argv, {.backend = "socket", .backends = {{"socket", make_socket_backend}}});
}
