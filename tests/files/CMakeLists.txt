tutti_add_test(files_test
  SOURCES safetensors_test.cpp checkpoint_test.cpp mounts_test.cpp helpers_test.cpp)
