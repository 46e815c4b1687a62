cmake_minimum_required(VERSION 3.22)
project(tutti VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Collective communication and data-parallel training")

set(TUTTI_WITH_MPI AUTO CACHE STRING "Build the MPI backend: AUTO, ON or OFF")
set(TUTTI_WITH_CUDA AUTO CACHE STRING "Build GPU support: AUTO, ON or OFF")
option(TUTTI_BUILD_PROGRAMS "Build tutti-run, tutti-bench and train_mlp" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_BUILD_BENCHMARKS "Build the benchmarks of single parts" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_WERROR "Treat warnings as errors" OFF)
option(TUTTI_FUZZ "Link the fuzz targets with libFuzzer (Clang only)" OFF)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

include(cmake/Targets.cmake)
include(cmake/Cuda.cmake)

foreach(folder core backends samplers nn tools bench examples)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
