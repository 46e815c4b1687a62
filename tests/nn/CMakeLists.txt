add_library(tutti_nn_test_support STATIC support.cpp)
tutti_set_defaults(tutti_nn_test_support)
target_link_libraries(tutti_nn_test_support PUBLIC tutti_test_support tutti::nn)

tutti_add_test(nn_test
  SOURCES autograd_test.cpp modules_test.cpp optim_test.cpp overwrite_test.cpp tensor_test.cpp
  LIBRARIES tutti_nn_test_support)
tutti_add_test(selection_test SOURCES selection_test.cpp LIBRARIES tutti_nn_test_support)
tutti_add_test(conv_test
  SOURCES cnn_test.cpp conv_test.cpp
  LIBRARIES tutti_nn_test_support
  INTERNALS comm nn)
tutti_add_test(saved_state_test SOURCES saved_state_test.cpp LIBRARIES tutti_nn_test_support)
tutti_add_test(cpu_test
  SOURCES cpu_test.cpp gemm_test.cpp math_test.cpp
  LIBRARIES tutti_nn_test_support
  INTERNALS comm nn)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_sources(cpu_test PRIVATE wide_gemm.cpp)
  set_source_files_properties(wide_gemm.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
endif()
tutti_add_test(parallel_test
  SOURCES ddp_test.cpp misuse_test.cpp reducer_test.cpp shard_test.cpp whole_test.cpp
  LIBRARIES tutti_nn_test_support tutti::data
  INTERNALS comm data nn)
tutti_add_test(reference_test SOURCES reference_test.cpp LIBRARIES tutti_nn_test_support)
tutti_add_test(transformer_test
  SOURCES fused_test.cpp recompute_test.cpp weighted_test.cpp
  LIBRARIES tutti_nn_test_support
  INTERNALS comm nn)
