# What a build of the Python package does before any other.

# pip installs none of these, and CMake's own messages name no package.
set(missing "")
foreach(header CLI/CLI.hpp fmt/core.h nlohmann/json.hpp openssl/ssl.h xxhash.h)
  find_file(TUTTI_HEADER_${header} ${header})
  if(NOT TUTTI_HEADER_${header})
    list(APPEND missing ${header})
  endif()
endforeach()
find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
  list(APPEND missing pkg-config)
endif()
if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Tutti cannot find ${missing}. On Debian or Ubuntu, run:\n"
    " apt-get install pkg-config libcli11-dev libfmt-dev libssl-dev libxxhash-dev nlohmann-json3-dev")
endif()

# A wheel must run where fmt is not installed, and Debian has no static library of it.
add_compile_definitions(FMT_HEADER_ONLY)
add_link_options(LINKER:--as-needed)
# The build is a unity build, in which GCC takes each source for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)

set(TUTTI_BUILD_BENCHMARKS OFF) # They need tutti::data.
