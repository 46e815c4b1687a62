tutti_add_program(train_mlp
  main.cpp dataset.cpp evaluation.cpp flags.cpp json.cpp kept_data.cpp loss_meter.cpp
  memory.cpp model_file.cpp predictions.cpp report.cpp)
target_link_libraries(train_mlp PRIVATE tutti_trainer)
# These libraries take long to optimise, and run seldom.
set_source_files_properties(flags.cpp json.cpp predictions.cpp PROPERTIES COMPILE_OPTIONS -O0)
