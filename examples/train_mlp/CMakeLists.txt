find_package(CLI11 REQUIRED)

tutti_add_program(train_mlp main.cpp dataset.cpp flags.cpp job.cpp loss_meter.cpp report.cpp)
target_link_libraries(train_mlp PRIVATE tutti::nn tutti::data CLI11::CLI11 fmt::fmt)
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
