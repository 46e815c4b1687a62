# Somebody else's project. It takes Tutti from TUTTI_URL, from TUTTI_FOLDER, or as installed.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

function(describe_settings result)
  get_directory_property(options COMPILE_OPTIONS)
  set(${result} "${CMAKE_BUILD_TYPE}|${CMAKE_CXX_FLAGS}|${CMAKE_CXX_STANDARD}|${options}"
      PARENT_SCOPE)
endfunction()

set(BUILD_TESTING ON)
describe_settings(before)
if(TUTTI_URL)
  include(FetchContent)
  FetchContent_Declare(tutti GIT_REPOSITORY ${TUTTI_URL} GIT_TAG ${TUTTI_TAG})
  FetchContent_MakeAvailable(tutti)
elseif(TUTTI_FOLDER)
  add_subdirectory(${TUTTI_FOLDER} tutti)
else()
  find_package(tutti 0.1 REQUIRED COMPONENTS comm data)
endif()
describe_settings(after)
if(NOT before STREQUAL after OR TARGET tutti_test_support)
  message(FATAL_ERROR "Tutti added its tests, or changed ${before} to ${after}")
endif()

add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE tutti::comm)

# The examples are users' programs too.
if(TUTTI_EXAMPLES)
  add_executable(custom_module ${TUTTI_EXAMPLES}/custom_module/main.cpp)
  target_link_libraries(custom_module PRIVATE tutti::nn tutti::data)
  if(TARGET tutti::mpi)
    add_executable(mpi_handover ${TUTTI_EXAMPLES}/mpi_handover/main.cpp)
    target_link_libraries(mpi_handover PRIVATE tutti::mpi)
  endif()
endif()
