find_package(PkgConfig REQUIRED)
pkg_check_modules(tutti_openssl REQUIRED IMPORTED_TARGET GLOBAL libssl>=3 libcrypto>=3)

tutti_add_sources(tutti_comm net shm tcp hierarchical bootstrap elastic)
target_sources(tutti_comm PRIVATE
  startup/connector.cpp startup/elastic_job.cpp startup/gpu_plan.cpp startup/init.cpp
  startup/spawn.cpp)
tutti_link_external(tutti_comm PRIVATE PkgConfig::tutti_openssl ${tutti_openssl_LINK_LIBRARIES})
target_compile_definitions(tutti_comm PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")

if(TUTTI_HAS_CUDA)
  target_sources(tutti_comm PRIVATE cuda/staged_path.cpp)
else()
  target_sources(tutti_comm PRIVATE cuda/without_cuda.cpp)
endif()
if(TUTTI_HAS_NCCL)
  target_sources(tutti_comm PRIVATE cuda/launch_order.cpp cuda/nccl_api.cpp
    cuda/nccl_channel.cpp cuda/nccl_collectives.cpp cuda/nccl_comm.cpp cuda/nccl_launcher.cpp
    cuda/nccl_path.cpp cuda/nccl_ticket.cpp)
  tutti_add_kernels(tutti_comm cuda/nccl_kernels.cu tutti_nccl_kernels)
else()
  target_sources(tutti_comm PRIVATE cuda/without_nccl.cpp)
endif()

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
  target_sources(tutti_comm PRIVATE
    mpi/handle.cpp mpi/mpi_backend.cpp mpi/mpi_collectives.cpp mpi/mpi_world.cpp
    startup/init_from_mpi.cpp)
  target_include_directories(tutti_comm PRIVATE mpi/include)
  target_compile_definitions(tutti_comm PRIVATE ${no_cxx_bindings})
  tutti_link_external(tutti_comm PRIVATE MPI::MPI_C ${MPI_C_LIBRARIES})

  add_library(tutti_mpi INTERFACE)
  add_library(tutti::mpi ALIAS tutti_mpi)
  set_target_properties(tutti_mpi PROPERTIES EXPORT_NAME mpi)
  target_include_directories(tutti_mpi INTERFACE
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/mpi/include>)
  target_include_directories(tutti_mpi SYSTEM INTERFACE ${MPI_C_INCLUDE_DIRS})
  target_compile_definitions(tutti_mpi INTERFACE ${no_cxx_bindings})
  target_link_libraries(tutti_mpi INTERFACE tutti::comm)
  tutti_link_external(tutti_mpi INTERFACE MPI::MPI_C ${MPI_C_LIBRARIES})
else()
  target_sources(tutti_comm PRIVATE mpi/without_mpi.cpp)
endif()
