tutti_add_test(c_api_test LIBRARIES tutti::data
  SOURCES c_api_test.cpp call_sites_test.cpp job.cpp training_test.cpp)
add_dependencies(c_api_test tutti-run)
