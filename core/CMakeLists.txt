find_package(nlohmann_json REQUIRED)

tutti_add_library(comm)
tutti_add_sources(tutti_comm
  base device reduce trace transport control comm agreement checkpoint training c_api)
target_link_libraries(tutti_comm PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

if(TUTTI_HAS_CUDA)
  tutti_add_sources(tutti_comm device/cuda)
  tutti_use_cuda_headers(tutti_comm)
  target_link_libraries(tutti_comm PRIVATE ${CMAKE_DL_LIBS})
  set_source_files_properties(device/without_cuda.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
