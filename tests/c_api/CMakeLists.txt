tutti_add_test(c_api_test SOURCES c_api_test.cpp)
add_dependencies(c_api_test tutti-run)
