# What train_mlp and train_gpt2 share.
add_library(trainer STATIC common_flags.cpp console.cpp footprint.cpp job.cpp)
tutti_set_defaults(trainer)
target_link_libraries(trainer PUBLIC
  tutti::nn tutti::data CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
