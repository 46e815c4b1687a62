tutti_add_executable(elastic_worker worker.cpp tutti::nn tutti::data fmt::fmt)
target_compile_options(elastic_worker PRIVATE -O0)
tutti_add_executable(regrouper regrouper.c tutti::comm)
target_compile_definitions(regrouper PRIVATE _GNU_SOURCE)
set_target_properties(regrouper PROPERTIES LINKER_LANGUAGE CXX)

tutti_add_test(elastic_test
  SOURCES by_hand.cpp hosts_test.cpp launcher_test.cpp losses_test.cpp
  LIBRARIES tutti_test_bare_job
  INTERNALS comm)
add_dependencies(elastic_test elastic_worker regrouper eigen_trainer tutti-run)
