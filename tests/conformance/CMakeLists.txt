add_library(tutti_test_trial STATIC model.cpp trial.cpp)
tutti_set_defaults(tutti_test_trial)
target_link_libraries(tutti_test_trial PUBLIC tutti_test_support)
set_source_files_properties(model.cpp trial.cpp PROPERTIES COMPILE_OPTIONS -O2)

# Link this and call run_conformance_suite to test a backend of your own.
add_library(tutti_conformance_suite OBJECT suite.cpp collectives_test.cpp)
tutti_set_defaults(tutti_conformance_suite)
target_link_libraries(tutti_conformance_suite PUBLIC tutti_test_trial)

add_executable(conformance main.cpp)
tutti_set_defaults(conformance)
target_link_libraries(conformance PRIVATE tutti_conformance_suite)

add_executable(conformance_outside outside.cpp)
tutti_set_defaults(conformance_outside)
target_link_libraries(conformance_outside PRIVATE tutti_conformance_suite socket_backend)
add_test(NAME conformance.outside.3_ranks COMMAND conformance_outside spawn 3 socket)
set_tests_properties(conformance.outside.3_ranks PROPERTIES TIMEOUT 600)

tutti_add_executable(conformance_native native_test.cpp tutti_conformance_suite socket_backend)
target_sources(conformance_native PRIVATE native_backend.cpp)
add_test(NAME conformance.outside_native.3_ranks COMMAND conformance_native spawn 3 native)
# With this limit, all but the smallest calls are offered to the backend.
set_tests_properties(conformance.outside_native.3_ranks PROPERTIES TIMEOUT 600
                     ENVIRONMENT TUTTI_CHUNK_BYTES=256)

# Further arguments are variables to set.
function(add_conformance_test backend ranks variant)
  set(name conformance.${backend}.${ranks}_ranks${variant})
  if(backend STREQUAL mpi)
    add_test(NAME ${name} COMMAND ${TUTTI_MPIRUN} -np ${ranks} $<TARGET_FILE:conformance> launched ${ranks} mpi)
  else()
    add_test(NAME ${name} COMMAND conformance spawn ${ranks} ${backend})
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
    ENVIRONMENT "TUTTI_BACKEND=${backend};CUDA_VISIBLE_DEVICES=-1;TUTTI_TIMEOUT=120;${TUTTI_MPIRUN_ENVIRONMENT};${ARGN}")
endfunction()

set(backends shm tcp)
if(TARGET tutti::mpi)
  list(APPEND backends mpi)
  add_conformance_test(mpi 3 _reproducible TUTTI_REPRODUCIBLE=1)
endif()
foreach(backend ${backends})
  add_conformance_test(${backend} 3 "")
  foreach(ranks 1 2 4)
    add_conformance_test(${backend} ${ranks} "" ${TUTTI_SHORTER_IF_SANITIZED})
  endforeach()
  add_conformance_test(${backend} 5 _small_chunks TUTTI_CHUNK_BYTES=256)
endforeach()
add_conformance_test(tcp 3 _encrypted TUTTI_ENCRYPT=1 ${TUTTI_SHORTER_IF_SANITIZED}
                     TUTTI_TOKEN=0123456789abcdef0123456789abcdef)
add_conformance_test(tcp 32 _small_chunks TUTTI_CHUNK_BYTES=64
                     GTEST_FILTER=-*EveryType*:*InPlace*)
add_conformance_test(shm 32 _small_chunks TUTTI_CHUNK_BYTES=64
                     GTEST_FILTER=-*EveryType*:*InPlace*)
