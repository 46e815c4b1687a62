tutti_add_test(c_api_test LIBRARIES tutti::data
  SOURCES c_api_test.cpp call_sites_test.cpp job.cpp training_test.cpp)
target_compile_definitions(c_api_test PRIVATE TUTTI_CALL_SITES)
add_dependencies(c_api_test tutti-run)
