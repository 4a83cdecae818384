# What `cmake --install` lays out. Its parts find each other by relative paths, so it can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

list(TRANSFORM STEPGRAD_MODULES PREPEND stepgrad_ OUTPUT_VARIABLE libraries)
install(TARGETS stepgrad ${libraries} EXPORT stepgrad-targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
list(TRANSFORM STEPGRAD_MODULES APPEND /include/stepgrad OUTPUT_VARIABLE headers)
install(DIRECTORY include/stepgrad ${headers} TYPE INCLUDE)

# Lets a target that is installed in `folder` load our libraries, and those that the build found
# outside the system's folders.
function(stepgrad_run_path target folder)
  if(BUILD_SHARED_LIBS)
    file(RELATIVE_PATH to_libraries ${folder} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
  endif()
  if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
    set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endfunction()

foreach(library IN LISTS libraries)
  stepgrad_run_path(${library} ${CMAKE_INSTALL_FULL_LIBDIR})
endforeach()
if(TARGET stepgrad_command)
  install(TARGETS stepgrad_command)
  stepgrad_run_path(stepgrad_command ${CMAKE_INSTALL_FULL_BINDIR})
endif()

# The manual, with all that it links to.
install(FILES README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stepgrad)
get_target_property(STEPGRAD_LIBRARY_TYPE stepgrad_core TYPE)
# Where an enclosing project supplies fmt, its version may be unknown.
if(fmt_VERSION)
  set(fmt_version_request "${fmt_VERSION} EXACT")
endif()
configure_file(cmake/stepgrad-config.cmake.in package/stepgrad-config.cmake @ONLY)
# A program written against a release keeps compiling with later ones.
write_basic_package_version_file(package/stepgrad-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(EXPORT stepgrad-targets NAMESPACE stepgrad:: DESTINATION ${package_dir})
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})
install(FILES cmake/FindLibZip.cmake cmake/FindOneDNN.cmake DESTINATION ${package_dir})
