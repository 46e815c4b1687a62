find_package(CLI11 REQUIRED)

tutti_add_program(tutti-run)
tutti_add_sources(tutti-run run)
target_link_libraries(tutti-run PRIVATE tutti::comm CLI11::CLI11 fmt::fmt Threads::Threads)
target_compile_definitions(tutti-run PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
