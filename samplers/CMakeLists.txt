find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(tutti_utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

tutti_add_library(data)
tutti_add_sources(tutti_data sampling formats dataset)
target_link_libraries(tutti_data PUBLIC tutti::comm PRIVATE ZLIB::ZLIB)
tutti_link_external(tutti_data PRIVATE PkgConfig::tutti_utf8proc ${tutti_utf8proc_LINK_LIBRARIES})
