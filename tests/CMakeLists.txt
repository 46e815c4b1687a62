find_package(GTest REQUIRED)
include(GoogleTest)

add_library(tutti_test_support STATIC)
tutti_set_defaults(tutti_test_support)
tutti_add_sources(tutti_test_support support)
target_link_libraries(tutti_test_support PUBLIC tutti::comm GTest::gmock fmt::fmt)
# Test code is not worth optimising: compiling it is most of a build.
target_compile_options(tutti_test_support PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-O0>)
target_compile_definitions(tutti_test_support PRIVATE
  TUTTI_TEST_DATA_DIR="${CMAKE_CURRENT_SOURCE_DIR}/data"
  TUTTI_PROGRAM_DIR="${PROJECT_BINARY_DIR}")
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  target_compile_definitions(tutti_test_support PUBLIC TUTTI_TEST_SANITIZED)
  # Each backend then makes the conformance suite's long sweeps at one rank count only.
  set(TUTTI_SHORTER_IF_SANITIZED GTEST_FILTER=-*EveryType*:*InPlace*)
endif()

# How tests start the linked MPI library's launcher: also as root, and on few cores.
if(TARGET tutti::mpi)
  set(TUTTI_MPIRUN ${MPIEXEC_EXECUTABLE})
  set(TUTTI_MPIRUN_ENVIRONMENT OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
      OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
endif()

option(TUTTI_UNITY_TESTS "Compile each test program as one file, which parses GoogleTest once" ON)

# Defines a GoogleTest program. Each case runs in a process of its own, under a timeout, and
# sees no GPU unless SEES_GPUS is given. One that calls private functions lists all of Tutti's
# libraries that it uses after INTERNALS.
function(tutti_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SEES_GPUS" "" "SOURCES;LIBRARIES;INTERNALS")
  add_executable(${name} ${arg_SOURCES})
  tutti_set_defaults(${name})
  target_link_libraries(${name} PRIVATE tutti_test_support GTest::gtest_main ${arg_LIBRARIES})
  if(TUTTI_UNITY_TESTS)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    # GCC takes each included source for a header.
    target_compile_options(${name} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  endif()
  if(arg_INTERNALS)
    tutti_link_internals(${name} ${arg_INTERNALS})
  endif()
  if(NOT arg_SEES_GPUS)
    set(hide_gpus ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
  endif()
  gtest_discover_tests(${name} TEST_PREFIX ${name}. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 180 ${hide_gpus})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
