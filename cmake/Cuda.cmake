# Finds CUDA, and sets TUTTI_HAS_CUDA and TUTTI_HAS_NCCL. Tutti takes only headers and nvcc from the
# toolkit: kernels are embedded as data, and NVIDIA's libraries are loaded when they are used.

set(TUTTI_CUDA_ARCHITECTURES "75;80;86;89;90" CACHE STRING
    "Compute capabilities to compile kernels for, ascending; the last is also kept as PTX")
set(TUTTI_HAS_CUDA OFF)
set(TUTTI_HAS_NCCL OFF)

# Without -fmad=false a GPU would round the shared arithmetic otherwise than the CPU does.
set(TUTTI_NVCC_FLAGS -std=c++20 --expt-relaxed-constexpr -fmad=false)
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND TUTTI_NVCC_FLAGS -ccbin ${CMAKE_CUDA_HOST_COMPILER})
endif()

# Sets `result` to what keeps CUDA from being used, or to nothing.
function(tutti_find_cuda_obstacle result)
  if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    set(${result} "no CUDA toolkit 12 or later was found (set CUDAToolkit_ROOT)" PARENT_SCOPE)
    return()
  endif()
  find_path(TUTTI_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NOT TUTTI_CUBLAS_INCLUDE_DIR)
    set(${result} "the CUDA toolkit lacks cuBLAS" PARENT_SCOPE)
    return()
  endif()
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/tutti_probe.cu)
  file(WRITE ${probe} "__global__ void probe() {}\n")
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${TUTTI_NVCC_FLAGS} -E ${probe}
                  RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE errors)
  if(NOT status EQUAL 0)
    set(${result} "nvcc does not work (set CMAKE_CUDA_HOST_COMPILER): ${errors}" PARENT_SCOPE)
  endif()
endfunction()

if(TUTTI_WITH_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  tutti_find_cuda_obstacle(tutti_cuda_obstacle)
  if(NOT tutti_cuda_obstacle)
    set(TUTTI_HAS_CUDA ON)
    find_path(TUTTI_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
              ${NCCL_ROOT}/include ENV NCCL_ROOT PATH_SUFFIXES include)
    if(TUTTI_NCCL_INCLUDE_DIR)
      set(TUTTI_HAS_NCCL ON)
      message(STATUS "Tutti: CUDA ${CUDAToolkit_VERSION} with NCCL")
    else()
      message(WARNING "Tutti: nccl.h was not found (install libnccl-dev, or set NCCL_ROOT), so "
                      "collectives on GPUs will be staged through host memory")
    endif()
  elseif(TUTTI_WITH_CUDA STREQUAL "AUTO")
    message(STATUS "Tutti: building without GPU support: ${tutti_cuda_obstacle}")
  else()
    message(FATAL_ERROR "TUTTI_WITH_CUDA is ON, but ${tutti_cuda_obstacle}")
  endif()
endif()

# Lets a target's sources include the headers of CUDA, cuBLAS and NCCL.
function(tutti_use_cuda_headers target)
  target_include_directories(${target} SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS} ${TUTTI_CUBLAS_INCLUDE_DIR}
    $<$<BOOL:${TUTTI_HAS_NCCL}>:${TUTTI_NCCL_INCLUDE_DIR}>)
  # Where to look for the libraries if the loader's own path lacks them.
  target_compile_definitions(${target} PRIVATE
    TUTTI_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}"
    TUTTI_NCCL_LIBRARY_DIR="${TUTTI_NCCL_INCLUDE_DIR}/../lib")
endfunction()

# Compiles `source` for each architecture and embeds the result in `target` as the C array `symbol`.
function(tutti_add_kernels target source symbol)
  set(flags ${TUTTI_NVCC_FLAGS} --no-compress)
  foreach(architecture ${TUTTI_CUDA_ARCHITECTURES})
    list(APPEND flags -gencode arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  list(GET TUTTI_CUDA_ARCHITECTURES -1 newest)
  list(APPEND flags -gencode arch=compute_${newest},code=compute_${newest})
  if(TUTTI_WERROR)
    list(APPEND flags -Werror all-warnings)
  endif()

  set(image ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.fatbin)
  add_custom_command(OUTPUT ${image}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} -I${PROJECT_SOURCE_DIR}
            -I${PROJECT_SOURCE_DIR}/core/include -I${CMAKE_CURRENT_SOURCE_DIR}/include
            -MD -MF ${image}.d -fatbin -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source} DEPFILE ${image}.d COMMENT "Compiling GPU kernels ${source}" VERBATIM)

  set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.cpp)
  file(CONFIGURE OUTPUT ${wrapper} @ONLY CONTENT [[
#include "core/device/cuda/launch.h"
asm(".pushsection .rodata\n.balign 16\n.globl @symbol@\n.hidden @symbol@\n"
    "@symbol@: .incbin \"@image@\"\n.popsection");
extern "C" const unsigned char @symbol@[];
extern const bool @symbol@_are_registered = tutti::detail::gpu::register_kernels(@symbol@);
]])
  set_source_files_properties(${wrapper} TARGET_DIRECTORY ${target}
                              PROPERTIES OBJECT_DEPENDS ${image})
  target_sources(${target} PRIVATE ${wrapper})
  # The target may belong to another folder, which would not see the command.
  add_custom_target(${symbol} DEPENDS ${image})
  add_dependencies(${target} ${symbol})
endfunction()
