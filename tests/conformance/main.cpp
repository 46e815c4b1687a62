#include "tests/conformance/suite.h"

int main(int argc, char** argv) { return tutti::test::run_conformance_suite(argc, argv); }
