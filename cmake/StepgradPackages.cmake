# What `cpack` makes of the installed files: a Debian package and an archive.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME
  stepgrad-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
if(NOT DEFINED CPACK_PACKAGE_CONTACT)
  set(CPACK_PACKAGE_CONTACT "The stepgrad developers")
endif()
set(CPACK_PACKAGE_DESCRIPTION "The library with its headers and CMake package, and the stepgrad command,
which quantizes ONNX files, and inspects, runs and exports models.")
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR "")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
# What the command and the shared libraries load is read off them.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(NOT BUILD_SHARED_LIBS)
  # What a program needs to link the static libraries; stepgrad-config.cmake.in finds the same.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libdnnl-dev, libfmt-dev, libhwy-dev, libzip-dev, zlib1g-dev")
  if(STEPGRAD_HAS_MPI)
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libopenmpi-dev")
  endif()
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "cmake, g++")

include(CPack)
