find_package(nlohmann_json REQUIRED)

tutti_add_library(comm)
tutti_add_sources(tutti_comm c_api comm device files reduce support trace training)
target_link_libraries(tutti_comm PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
