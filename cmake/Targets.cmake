# Settings for Tutti's own targets. Nothing here is global, so a parent project keeps its flags.

include(GNUInstallDirs)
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
  # Clang 19 blames a caller of std::stable_sort for what libstdc++ 12 does inside it.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-deprecated-declarations>)
endfunction()

# Adds the .cpp files of the given folders to a target. A unity build compiles each folder as one
# file, so that a new file in one folder does not cost the others their place in the compiler cache.
function(tutti_add_sources target)
  foreach(folder ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES
      UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

# Defines tutti::<name>, whose public headers are in the current folder's include/.
function(tutti_add_library name)
  add_library(tutti_${name})
  add_library(tutti::${name} ALIAS tutti_${name})
  tutti_set_defaults(tutti_${name})
  target_include_directories(tutti_${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(tutti_${name} PRIVATE fmt::fmt Threads::Threads)
  # A parent project with no build type would get unoptimised kernels, and at -O2 GCC scalar ones.
  target_compile_options(tutti_${name} PRIVATE
    $<$<CONFIG:>:-O3> $<$<CONFIG:RelWithDebInfo>:-ftree-vectorize>)
  # Static and shared libraries then compile alike, so a change from one to the other only links.
  set_property(TARGET tutti_${name} PROPERTY DEFINE_SYMBOL "")
  set_target_properties(tutti_${name} PROPERTIES
    EXPORT_NAME ${name}
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  if(BUILD_SHARED_LIBS)
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    target_link_options(tutti_${name} PRIVATE LINKER:--version-script=${exports})
    set_property(TARGET tutti_${name} APPEND PROPERTY LINK_DEPENDS ${exports})
  endif()
endfunction()

# Links the target `imported`. The installed package names its library files, which follow, so
# that users get the very library that Tutti was compiled for and need not find it again.
function(tutti_link_external target scope imported)
  target_link_libraries(${target} ${scope} $<BUILD_INTERFACE:${imported}>)
  foreach(library ${ARGN})
    target_link_libraries(${target} ${scope} $<INSTALL_INTERFACE:${library}>)
  endforeach()
  set_property(TARGET ${target} APPEND PROPERTY TUTTI_EXTERNAL_LIBRARIES ${ARGN})
  if(scope STREQUAL PRIVATE)
    set_property(GLOBAL APPEND PROPERTY TUTTI_EXTERNAL_LIBRARIES ${ARGN})
  endif()
endfunction()

# For tests and benchmarks that call what a shared library does not export. They take the objects of
# the libraries that follow, and so use nothing from the shared ones.
function(tutti_link_internals target)
  if(NOT BUILD_SHARED_LIBS)
    return()
  endif()
  foreach(name ${ARGN})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:tutti_${name}>)
  endforeach()
  find_package(ZLIB REQUIRED)
  get_property(external GLOBAL PROPERTY TUTTI_EXTERNAL_LIBRARIES)
  target_link_libraries(${target} PRIVATE
    ${external} fmt::fmt ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE LINKER:--as-needed)
endfunction()

# Defines a program of one source file, linked with the libraries that follow.
function(tutti_add_executable name source)
  add_executable(${name} ${source})
  tutti_set_defaults(${name})
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

# Defines a program at the top of the build folder.
function(tutti_add_program name)
  add_executable(${name} ${ARGN})
  tutti_set_defaults(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()
