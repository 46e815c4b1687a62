# What train_mlp and train_gpt2 share.
add_library(tutti_trainer STATIC common_flags.cpp console.cpp footprint.cpp job.cpp)
tutti_set_defaults(tutti_trainer)
target_link_libraries(tutti_trainer PUBLIC
  tutti::nn tutti::data CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
