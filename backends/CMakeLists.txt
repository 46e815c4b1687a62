find_package(PkgConfig REQUIRED)
pkg_check_modules(tutti_sodium REQUIRED IMPORTED_TARGET GLOBAL libsodium)

tutti_add_sources(tutti_comm . launch net shm tcp)
target_link_libraries(tutti_comm PRIVATE PkgConfig::tutti_sodium)
target_compile_definitions(tutti_comm PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")

if(TUTTI_WITH_MPI STREQUAL AUTO)
  find_package(MPI COMPONENTS C)
elseif(TUTTI_WITH_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
else()
  set(MPI_C_FOUND FALSE)
endif()

if(MPI_C_FOUND)
  # Tutti uses MPI's C interface. These keep mpi.h from pulling in the C++ one and its library.
  set(no_cxx_bindings OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_sources(tutti_comm PRIVATE mpi/handle.cpp mpi/mpi_backend.cpp mpi/mpi_world.cpp)
  target_include_directories(tutti_comm PRIVATE mpi/include)
  target_compile_definitions(tutti_comm PRIVATE ${no_cxx_bindings})
  target_link_libraries(tutti_comm PRIVATE MPI::MPI_C)

  add_library(tutti_mpi INTERFACE)
  add_library(tutti::mpi ALIAS tutti_mpi)
  set_target_properties(tutti_mpi PROPERTIES EXPORT_NAME mpi)
  target_include_directories(tutti_mpi INTERFACE
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/mpi/include>)
  target_compile_definitions(tutti_mpi INTERFACE ${no_cxx_bindings})
  target_link_libraries(tutti_mpi INTERFACE tutti::comm MPI::MPI_C)
else()
  target_sources(tutti_comm PRIVATE mpi/absent.cpp)
endif()
