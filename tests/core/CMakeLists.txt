tutti_add_test(core_test
  SOURCES communicator_test.cpp float16_test.cpp many_ranks_test.cpp reduce_test.cpp
  LIBRARIES tutti_test_bare_job tutti_test_trial
  INTERNALS comm)
