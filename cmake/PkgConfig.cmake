# The pkg-config files: tutti-<name>.pc for each library, and tutti.pc for all but tutti::mpi.

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# Static libraries hold none of what they need, so their files also name the STATIC_ lists. These
# are not in the .private fields, which a dynamic link would go without.
function(tutti_install_pc name description)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "CFLAGS;LIBS;REQUIRES;STATIC_LIBS;STATIC_REQUIRES")
  if(NOT BUILD_SHARED_LIBS)
    list(APPEND arg_LIBS ${arg_STATIC_LIBS})
    list(APPEND arg_REQUIRES ${arg_STATIC_REQUIRES})
  endif()
  list(PREPEND arg_CFLAGS "-I\${includedir}")
  list(JOIN arg_CFLAGS " " pc_cflags)
  list(JOIN arg_LIBS " " pc_libraries)
  list(JOIN arg_REQUIRES " " pc_requires)
  configure_file(cmake/tutti.pc.in package/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

if(NOT BUILD_SHARED_LIBS)
  add_library(tutti_fmt STATIC cmake/fmt_archive.cpp)
  tutti_set_defaults(tutti_fmt)
  target_link_libraries(tutti_fmt PRIVATE fmt::fmt)
  set_target_properties(tutti_fmt PROPERTIES POSITION_INDEPENDENT_CODE ON)
  # So that whoever has built only the libraries can install them.
  add_dependencies(tutti_comm tutti_fmt)
  install(TARGETS tutti_fmt)
endif()

# A C compiler does not add these by itself.
set(cxx_runtime -lstdc++ -lm -ldl -pthread)
set(comm "tutti-comm = ${PROJECT_VERSION}")

set(mpi_files "")
if(TARGET tutti_mpi)
  get_property(mpi_files TARGET tutti_mpi PROPERTY TUTTI_EXTERNAL_LIBRARIES)
  get_property(mpi_folders TARGET tutti_mpi PROPERTY INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
  get_property(mpi_definitions TARGET tutti_mpi PROPERTY INTERFACE_COMPILE_DEFINITIONS)
  list(TRANSFORM mpi_folders PREPEND -I)
  list(TRANSFORM mpi_definitions PREPEND -D)
  tutti_install_pc(tutti-mpi "Starting Tutti from an MPI communicator"
    CFLAGS ${mpi_folders} ${mpi_definitions} LIBS ${mpi_files} REQUIRES ${comm})
endif()

tutti_install_pc(tutti-comm "Tutti's collectives, gradient reducer and checkpoints"
  LIBS -ltutti_comm STATIC_LIBS -ltutti_fmt ${mpi_files} ${cxx_runtime}
  STATIC_REQUIRES libssl libcrypto)
tutti_install_pc(tutti-data "Tutti's sampler, loader and readers"
  LIBS -ltutti_data REQUIRES ${comm} STATIC_REQUIRES libutf8proc zlib)
set(all -ltutti_data -ltutti_comm)
if(TARGET tutti_nn)
  tutti_install_pc(tutti-nn "Tutti's tensors, layers, optimizers and DDP"
    LIBS -ltutti_nn REQUIRES ${comm})
  list(PREPEND all -ltutti_nn)
endif()

get_property(external GLOBAL PROPERTY TUTTI_EXTERNAL_LIBRARIES)
tutti_install_pc(tutti "${PROJECT_DESCRIPTION}"
  LIBS ${all} STATIC_LIBS ${external} ${cxx_runtime} STATIC_REQUIRES fmt zlib)
