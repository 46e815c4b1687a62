# Apart from the trainers, the examples use only the public headers, and land in build/examples/.

add_library(socket_backend STATIC socket_backend/socket_backend.cpp)
tutti_set_defaults(socket_backend)
target_include_directories(socket_backend PUBLIC socket_backend)
target_link_libraries(socket_backend PUBLIC tutti::comm)

tutti_add_executable(own_backend socket_backend/main.cpp socket_backend)
tutti_add_executable(c_api c_api/main.c tutti::data)
# A sanitized library needs the sanitizers' C++ runtime.
set_target_properties(c_api PROPERTIES LINKER_LANGUAGE CXX)
if(TARGET tutti::mpi)
  tutti_add_executable(mpi_handover mpi_handover/main.cpp tutti::mpi)
endif()
if(TARGET tutti::nn)
  tutti_add_executable(cnn cnn/main.cpp tutti::nn tutti::data)
  tutti_add_executable(custom_module custom_module/main.cpp tutti::nn)
  tutti_add_executable(eigen_trainer eigen_trainer/main.cpp tutti::data Eigen3::Eigen)
  find_package(CLI11 REQUIRED)
  find_package(nlohmann_json REQUIRED)
  add_subdirectory(trainer)
  add_subdirectory(train_gpt2)
  add_subdirectory(train_mlp)
endif()
