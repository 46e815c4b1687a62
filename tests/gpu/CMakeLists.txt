if(NOT TUTTI_HAS_NCCL)
  add_test(NAME gpu_test.needs_a_build_with_cuda_and_nccl COMMAND sh -c "exit 77")
  set_tests_properties(gpu_test.needs_a_build_with_cuda_and_nccl PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

# One library under the names of NVIDIA's three.
set(simulator_folder ${CMAKE_CURRENT_BINARY_DIR}/simulator)
add_library(gpu_simulator MODULE)
tutti_set_defaults(gpu_simulator)
tutti_add_sources(gpu_simulator simulator)
tutti_use_cuda_headers(gpu_simulator)
target_include_directories(gpu_simulator PRIVATE
  ${PROJECT_SOURCE_DIR}/core/include ${PROJECT_SOURCE_DIR}/nn/include)
set_target_properties(gpu_simulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${simulator_folder}/$<0:>)
file(MAKE_DIRECTORY ${simulator_folder})
foreach(name libcuda.so.1 libcublas.so.${CUDAToolkit_VERSION_MAJOR} libnccl.so.2)
  file(CREATE_LINK libgpu_simulator.so ${simulator_folder}/${name} SYMBOLIC)
endforeach()

# Its cases run twice: as gpu_test.*, on real GPUs or skipped, and as simulated_gpu.*.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tutti_add_test(gpu_test SOURCES ${sources} LIBRARIES tutti::nn ${CMAKE_DL_LIBS})
tutti_use_cuda_headers(gpu_test)
find_library(TUTTI_DRIVER_STUB cuda HINTS ${CUDAToolkit_LIBRARY_DIR}/stubs REQUIRED)
find_library(TUTTI_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${TUTTI_NCCL_INCLUDE_DIR}/../lib REQUIRED)
set_property(SOURCE device_test.cpp PROPERTY COMPILE_DEFINITIONS
  TUTTI_DRIVER_STUB="${TUTTI_DRIVER_STUB}" TUTTI_CUBLAS_LIBRARY="${CUDA_cublas_LIBRARY}"
  TUTTI_NCCL_LIBRARY="${TUTTI_NCCL_LIBRARY}")
add_dependencies(gpu_test gpu_simulator)
gtest_discover_tests(gpu_test TEST_PREFIX simulated_gpu. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
  DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 180 ENVIRONMENT LD_LIBRARY_PATH=${simulator_folder})
