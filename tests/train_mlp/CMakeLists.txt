tutti_add_test(train_mlp_test
  SOURCES fixture.cpp elastic_test.cpp model_checkpoint_test.cpp program_test.cpp resume_test.cpp
          reuse_test.cpp
  LIBRARIES tutti::nn)
add_dependencies(train_mlp_test train_mlp tutti-run)
