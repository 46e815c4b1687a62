find_package(rapidcheck REQUIRED)

add_library(tutti_test_bare_job STATIC bare_job.cpp cluster.cpp test_network.cpp)
tutti_set_defaults(tutti_test_bare_job)
target_link_libraries(tutti_test_bare_job PUBLIC tutti_test_support)

tutti_add_test(backends_test
  SOURCES hosts_test.cpp launchers_test.cpp lost_rank_test.cpp mismatch_test.cpp process_test.cpp
          property_test.cpp rings_test.cpp shm_paths_test.cpp start_up_test.cpp
          two_levels_test.cpp
  LIBRARIES tutti_test_bare_job tutti_test_trial rapidcheck
  INTERNALS comm)
tutti_add_test(hazards_test
  SOURCES aftermath_test.cpp descriptors_test.cpp leaving_test.cpp selecting_test.cpp
          shortage_test.cpp sleeping_test.cpp threads_test.cpp waiting_test.cpp
  LIBRARIES tutti_test_bare_job
  INTERNALS comm)

tutti_add_test(clusters_test
  SOURCES encryption_test.cpp networks_test.cpp relay.cpp schedulers_test.cpp
  LIBRARIES tutti_test_bare_job PkgConfig::tutti_openssl
  INTERNALS comm)

tutti_add_test(scale_test
  SOURCES chaos_test.cpp large_jobs_test.cpp
  LIBRARIES tutti_test_bare_job tutti_test_trial
  INTERNALS comm)

foreach(program exiting huge_counts probe)
  add_executable(${program} ${program}.cpp)
  tutti_set_defaults(${program})
  target_link_libraries(${program} PRIVATE tutti::comm)
endforeach()
add_dependencies(backends_test conformance exiting probe tutti-run)
add_dependencies(hazards_test probe)
add_dependencies(clusters_test probe tutti-run)

if(TARGET tutti::mpi)
  foreach(program mpi_finalizing mpi_host)
    tutti_add_executable(${program} ${program}.cpp tutti::mpi)
    add_dependencies(backends_test ${program})
  endforeach()
  # The arguments of `env` that start the launcher.
  string(JOIN "\",\"" words ${TUTTI_MPIRUN_ENVIRONMENT} ${TUTTI_MPIRUN})
  target_compile_definitions(backends_test PRIVATE TUTTI_TEST_MPIRUN="${words}")
  target_compile_definitions(hazards_test PRIVATE TUTTI_TEST_MPIRUN="${words}")
endif()
