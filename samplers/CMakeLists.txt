find_package(ZLIB REQUIRED)

tutti_add_library(data)
tutti_add_sources(tutti_data sampling formats dataset)
target_link_libraries(tutti_data PUBLIC tutti::comm PRIVATE ZLIB::ZLIB)
