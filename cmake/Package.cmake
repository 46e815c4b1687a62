# What `cmake --install` lays out. No installed file knows the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)
set(components "")
set(pc_libraries "")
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
    list(PREPEND pc_libraries -ltutti_${name})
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

# With static libraries, `pkg-config --libs` must name all that they need, also for a C program.
set(pc_requires "")
if(NOT BUILD_SHARED_LIBS)
  set(pc_requires "fmt zlib")
  get_property(external GLOBAL PROPERTY TUTTI_EXTERNAL_LIBRARIES)
  list(APPEND pc_libraries ${external} -lstdc++ -lm -ldl -pthread)
endif()
list(JOIN pc_libraries " " pc_libraries)
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tutti.pc.in package/tutti.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/tutti.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tutti)
