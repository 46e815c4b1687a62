find_package(nlohmann_json REQUIRED)
tutti_add_test(tools_test SOURCES bench_test.cpp examples_test.cpp run_test.cpp trace_test.cpp
               LIBRARIES tutti_bench_cases nlohmann_json::nlohmann_json)
add_dependencies(tools_test c_api cnn custom_module eigen_trainer own_backend tutti-bench tutti-run)
if(TARGET tutti::mpi)
  add_dependencies(tools_test mpi_handover)
  target_compile_definitions(tools_test PRIVATE TUTTI_MPIEXEC="${MPIEXEC_EXECUTABLE}")
endif()
