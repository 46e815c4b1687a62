tutti_add_library(nn)
tutti_add_sources(tutti_nn
  kernels/common kernels/cpu tensor autograd ops modules optim checkpoint parallel)
target_link_libraries(tutti_nn PUBLIC tutti::comm PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
target_compile_definitions(tutti_nn PRIVATE EIGEN_DONT_PARALLELIZE TUTTI_OPENMP_SIMD)
# These let loops with comparisons be vectorised. They change no result, and link no OpenMP.
target_compile_options(tutti_nn PRIVATE -fopenmp-simd -fno-trapping-math
  $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
# Eigen is slow to compile, so its files stay apart from those that change.
set_source_files_properties(kernels/cpu/gemm_eigen.cpp kernels/cpu/vector_math.cpp PROPERTIES
  UNITY_GROUP eigen)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  # Only these files assume more than SSE2, and they run only where the processor has it.
  tutti_add_sources(tutti_nn kernels/cpu/x86)
  set_source_files_properties(kernels/cpu/x86/avx2.cpp kernels/cpu/x86/avx2_math.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-mprfchw")
  set_source_files_properties(kernels/cpu/x86/avx512.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mprfchw")
endif()

if(TUTTI_HAS_CUDA)
  target_sources(tutti_nn PRIVATE kernels/cuda/cublas.cpp kernels/cuda/table.cpp)
  tutti_use_cuda_headers(tutti_nn)
  tutti_add_kernels(tutti_nn kernels/cuda/kernels.cu tutti_nn_kernels)
else()
  target_sources(tutti_nn PRIVATE kernels/cuda/without_cuda.cpp)
endif()
