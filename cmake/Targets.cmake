# Settings for Tutti's own targets. Nothing here is global, so a parent project keeps its flags.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

function(tutti_set_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # A fused multiply-add in a vector loop but not in its tail would make bits depend on slicing.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:C,CXX>:-Wall -Wextra -Wpedantic -ffp-contract=off -fno-math-errno>
    $<$<AND:$<COMPILE_LANGUAGE:C,CXX>,$<BOOL:${TUTTI_WERROR}>>:-Werror>)
endfunction()

# Adds the .cpp files of the given folders to a target.
function(tutti_add_sources target)
  foreach(folder ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

# Defines tutti::<name>, whose public headers are in the current folder's include/.
function(tutti_add_library name)
  add_library(tutti_${name})
  add_library(tutti::${name} ALIAS tutti_${name})
  tutti_set_defaults(tutti_${name})
  target_include_directories(tutti_${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(tutti_${name} PRIVATE fmt::fmt Threads::Threads)
  set_target_properties(tutti_${name} PROPERTIES
    EXPORT_NAME ${name}
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# Defines a program at the top of the build folder.
function(tutti_add_program name)
  add_executable(${name} ${ARGN})
  tutti_set_defaults(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()
