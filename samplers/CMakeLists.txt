find_package(ZLIB REQUIRED)

tutti_add_library(data)
tutti_add_sources(tutti_data readers sampling)
target_link_libraries(tutti_data PUBLIC tutti::comm PRIVATE ZLIB::ZLIB)
