# The model and its files, which tests also use without the program.
add_library(tutti_gpt2 STATIC json.cpp model.cpp model_files.cpp weight_files.cpp)
tutti_set_defaults(tutti_gpt2)
target_link_libraries(tutti_gpt2 PUBLIC tutti_trainer)

tutti_add_program(train_gpt2
  main.cpp corpus.cpp evaluation.cpp flags.cpp history.cpp mapped_file.cpp report.cpp start.cpp
  token_file.cpp)
target_link_libraries(train_gpt2 PRIVATE tutti_gpt2)
# These libraries take long to optimise, and run seldom.
set_source_files_properties(flags.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0)
