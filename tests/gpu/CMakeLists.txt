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
# These run only under the simulator's lock, so TSan has nothing to find in them. It would have to
# treat each of a block's 256 fibers as a thread.
set_source_files_properties(simulator/blocks.cpp simulator/fiber.cpp simulator/kernels.cpp
  PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
target_include_directories(gpu_simulator PRIVATE
  ${PROJECT_SOURCE_DIR}/core/include ${PROJECT_SOURCE_DIR}/nn/include)
set_target_properties(gpu_simulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${simulator_folder}/$<0:>)
file(MAKE_DIRECTORY ${simulator_folder})
foreach(name libcuda.so.1 libcublas.so.${CUDAToolkit_VERSION_MAJOR} libnccl.so.2)
  file(CREATE_LINK libgpu_simulator.so ${simulator_folder}/${name} SYMBOLIC)
endforeach()

# Its cases run twice: as gpu_test.*, on real GPUs or skipped, and as simulated_gpu.*.
find_package(nlohmann_json REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tutti_add_test(gpu_test SEES_GPUS SOURCES ${sources} INTERNALS comm nn
               LIBRARIES tutti_nn_test_support nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
tutti_use_cuda_headers(gpu_test)
find_library(TUTTI_DRIVER_STUB cuda HINTS ${CUDAToolkit_LIBRARY_DIR}/stubs)
find_library(TUTTI_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${TUTTI_NCCL_INCLUDE_DIR}/../lib)
set_property(SOURCE device_test.cpp PROPERTY COMPILE_DEFINITIONS
  TUTTI_DRIVER_STUB="${TUTTI_DRIVER_STUB}" TUTTI_CUBLAS_LIBRARY="${CUDA_cublas_LIBRARY}"
  TUTTI_NCCL_LIBRARY="${TUTTI_NCCL_LIBRARY}")
add_dependencies(gpu_test gpu_simulator train_gpt2 train_mlp tutti-bench tutti-run)
gtest_discover_tests(gpu_test TEST_PREFIX simulated_gpu. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
  DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 180 ENVIRONMENT LD_LIBRARY_PATH=${simulator_folder})

# Runs another suite with its data on simulated GPUs. tools/gpu-check.sh does so on real ones.
function(add_simulated_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;WITH")
  add_test(NAME simulated_gpu.${name} COMMAND ${arg_COMMAND})
  set(variables LD_LIBRARY_PATH=${simulator_folder} TUTTI_TEST_DEVICE=cuda TUTTI_TIMEOUT=120)
  set_tests_properties(simulated_gpu.${name} PROPERTIES TIMEOUT 600
                       FAIL_REGULAR_EXPRESSION "Running 0 tests"
                       ENVIRONMENT "${variables};${arg_WITH}")
endfunction()

set(most GTEST_FILTER=-*EveryType*:*InPlace*)
set(one_card TUTTI_SIMULATOR_GPUS=1)
add_simulated_test(conformance.nccl.1_rank COMMAND conformance spawn 1 nccl WITH TUTTI_BACKEND=nccl)
add_simulated_test(conformance.nccl.3_ranks COMMAND conformance spawn 3 nccl WITH TUTTI_BACKEND=nccl)
add_simulated_test(conformance.nccl.4_ranks_reproducible_shuffled COMMAND conformance spawn 4 nccl
  WITH TUTTI_BACKEND=nccl TUTTI_REPRODUCIBLE=1 TUTTI_SIMULATOR_SEED=1 GTEST_FILTER=-*InPlace*)
add_simulated_test(conformance.shm.2_ranks_on_one_card COMMAND conformance spawn 2 shm
  WITH TUTTI_BACKEND=shm ${one_card} ${TUTTI_SHORTER_IF_SANITIZED})
add_simulated_test(conformance.tcp.3_ranks_shuffled COMMAND conformance spawn 3 tcp
  WITH TUTTI_BACKEND=tcp TUTTI_SIMULATOR_SEED=2 ${most})
if(TARGET tutti::mpi)
  add_simulated_test(conformance.mpi.2_ranks
    COMMAND ${TUTTI_MPIRUN} -np 2 $<TARGET_FILE:conformance> launched 2 mpi
    WITH TUTTI_BACKEND=mpi ${most} ${TUTTI_MPIRUN_ENVIRONMENT})
endif()

add_simulated_test(kernel_load.one_card COMMAND gpu_test
  WITH GTEST_FILTER=KernelLoad.* NCCL_HOSTID=any ${one_card})
set_property(TEST simulated_gpu.kernel_load.one_card APPEND PROPERTY FAIL_REGULAR_EXPRESSION SKIPPED)

add_simulated_test(reference.nccl COMMAND reference_test WITH TUTTI_BACKEND=nccl)
add_simulated_test(reference.nccl_shuffled COMMAND reference_test
  WITH TUTTI_BACKEND=nccl TUTTI_SIMULATOR_SEED=3)
add_simulated_test(reference.one_card COMMAND reference_test WITH ${one_card})
add_simulated_test(ddp_and_sharding COMMAND parallel_test WITH TUTTI_REPRODUCIBLE=1
  GTEST_FILTER=Ddp.Matches*:Ddp.JoinLeaves*:*GiveTheSameBits/shm3:VirtualRanks.State*)
# These take minutes under a sanitizer, and start no thread that the others do not.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  add_simulated_test(virtual_ranks COMMAND parallel_test WITH TUTTI_REPRODUCIBLE=1
    GTEST_FILTER=VirtualRanks.Give*)
  add_simulated_test(transformer COMMAND transformer_test WITH TUTTI_REPRODUCIBLE=1)
endif()
add_simulated_test(train_gpt2 COMMAND train_gpt2_test WITH TUTTI_REPRODUCIBLE=1
  GTEST_FILTER=*TrainsAsPyTorch*:*Resuming*:*WritesASample*)
add_simulated_test(cnn COMMAND conv_test WITH TUTTI_REPRODUCIBLE=1 GTEST_FILTER=Cnn.*Ranks*)
add_simulated_test(synchronised_batch_norm COMMAND nn_test WITH GTEST_FILTER=*SynchronisedBatchNorm*)

# Without a GPU, the script must report every check as skipped.
add_test(NAME gpu_check.skips_without_a_gpu
  COMMAND ${PROJECT_SOURCE_DIR}/tools/gpu-check.sh --prebuilt ${PROJECT_BINARY_DIR}
          --logs ${CMAKE_CURRENT_BINARY_DIR}/logs)
set_tests_properties(gpu_check.skips_without_a_gpu PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1
  PASS_REGULAR_EXPRESSION "no GPU: .*compute-sanitizer +skipped" FAIL_REGULAR_EXPRESSION "passed")

if(CMAKE_BUILD_TYPE STREQUAL Release)
  add_test(NAME gpu_check.runs_from_a_pack
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pack_test.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(gpu_check.runs_from_a_pack PROPERTIES TIMEOUT 300)
endif()
