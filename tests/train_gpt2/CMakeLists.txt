tutti_add_test(train_gpt2_test
  SOURCES fixture.cpp data_test.cpp model_files_test.cpp python_test.cpp training_test.cpp
  LIBRARIES tutti_gpt2)
add_dependencies(train_gpt2_test train_gpt2 tutti-run)
