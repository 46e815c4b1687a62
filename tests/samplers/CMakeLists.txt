find_package(nlohmann_json REQUIRED)

tutti_add_test(data_test
  SOURCES sampler_test.cpp loader_test.cpp arrays_test.cpp tables_test.cpp guesses_test.cpp
    schema_test.cpp
  LIBRARIES tutti::data nlohmann_json::nlohmann_json)
