# The Python package's compiled half. `pip install .` configures this, by way of pyproject.toml.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS)
tutti_set_defaults(_core)
tutti_add_sources(_core binding)
target_link_libraries(_core PRIVATE tutti::comm fmt::fmt)
target_compile_definitions(_core PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
# Another extension of the process may have a Tutti of its own.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

# The sampler without the rest of tutti::data, whose readers need more libraries.
set(samplers ${PROJECT_SOURCE_DIR}/samplers)
target_include_directories(_core PRIVATE ${samplers}/include)
target_sources(_core PRIVATE ${samplers}/sampling/pass.cpp ${samplers}/sampling/permutation.cpp
                             ${samplers}/sampling/sampler.cpp)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tutti)
  install(TARGETS tutti-run tutti-bench DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
