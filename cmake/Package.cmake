# What `cmake --install` lays out. No installed file knows the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)
set(components "")
foreach(entry comm:core data:samplers nn:nn mpi:backends/mpi)
  string(REPLACE ":" ";" entry ${entry})
  list(POP_FRONT entry name folder)
  if(NOT TARGET tutti_${name})
    continue()
  endif()
  list(APPEND components ${name})
  install(TARGETS tutti_${name} EXPORT tutti INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${folder}/include/ TYPE INCLUDE)
  if(NOT name STREQUAL mpi)
    set_property(TARGET tutti_${name} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  endif()
endforeach()

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
foreach(program tutti-run tutti-bench train_gpt2 train_mlp)
  if(TARGET ${program})
    set_property(TARGET ${program} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
    install(TARGETS ${program})
  endif()
endforeach()

install(EXPORT tutti NAMESPACE tutti:: FILE tutti-targets.cmake DESTINATION ${package_dir})
configure_file(cmake/tutti-config.cmake.in package/tutti-config.cmake @ONLY)
write_basic_package_version_file(package/tutti-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/tutti-config.cmake
              ${PROJECT_BINARY_DIR}/package/tutti-config-version.cmake DESTINATION ${package_dir})

include(cmake/PkgConfig.cmake)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tutti)
