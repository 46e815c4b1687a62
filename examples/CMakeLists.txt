add_subdirectory(train_mlp)
