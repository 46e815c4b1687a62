find_package(nlohmann_json REQUIRED)
# xxHash is compiled from its header, so there is no library to link.
find_path(TUTTI_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT TUTTI_XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "Tutti needs xxHash 0.8 or later. Install libxxhash-dev, or set "
                      "TUTTI_XXHASH_INCLUDE_DIR to the folder of xxhash.h.")
endif()

tutti_add_library(comm)
tutti_add_sources(tutti_comm
  base device reduce trace transport control comm agreement checkpoint training elastic c_api)
target_include_directories(tutti_comm SYSTEM PRIVATE ${TUTTI_XXHASH_INCLUDE_DIR})
target_link_libraries(tutti_comm PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

if(TUTTI_HAS_CUDA)
  tutti_add_sources(tutti_comm device/cuda)
  tutti_use_cuda_headers(tutti_comm)
  target_link_libraries(tutti_comm PRIVATE ${CMAKE_DL_LIBS})
  set_source_files_properties(device/without_cuda.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
