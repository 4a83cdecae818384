cmake_minimum_required(VERSION 3.22)
project(stepgrad VERSION 0.2.0 LANGUAGES CXX
  DESCRIPTION "C++20 training framework for CPUs with quantization built in")

option(STEPGRAD_BUILD_PROGRAMS "Build the examples and tools" ${PROJECT_IS_TOP_LEVEL})
option(STEPGRAD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(STEPGRAD_INSTALL "Install the library, and the stepgrad command if it is built"
  ${PROJECT_IS_TOP_LEVEL})
option(STEPGRAD_MPI "Train across processes with MPI, if it is installed" ON)
option(STEPGRAD_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  set(CMAKE_CXX_EXTENSIONS OFF)
  find_program(STEPGRAD_CCACHE ccache)
  if(STEPGRAD_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
    # Relative paths let clones share the cache.
    set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${STEPGRAD_CCACHE}")
  endif()
endif()

# First, so that the finders of an enclosing project do not stand in for ours.
list(PREPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(StepgradTargets)

# An enclosing project may build these two itself.
foreach(package fmt nlohmann_json)
  if(NOT TARGET ${package}::${package})
    find_package(${package} REQUIRED)
  endif()
endforeach()
find_package(hwy 1.0 REQUIRED)
find_package(LibZip REQUIRED)
find_package(OneDNN REQUIRED)
find_package(OpenMP REQUIRED)
find_package(ZLIB REQUIRED)

set(STEPGRAD_MODULES core autograd nn optim quant)
foreach(module IN LISTS STEPGRAD_MODULES)
  add_subdirectory(${module})
endforeach()

add_library(stepgrad INTERFACE)
add_library(stepgrad::stepgrad ALIAS stepgrad)
target_include_directories(stepgrad INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(stepgrad INTERFACE stepgrad::quant stepgrad::optim)

if(STEPGRAD_BUILD_PROGRAMS OR STEPGRAD_BUILD_TESTS)
  add_subdirectory(examples)
  add_subdirectory(tools)
  add_subdirectory(bench)
endif()
if(STEPGRAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(STEPGRAD_INSTALL)
  include(StepgradInstall)
  if(PROJECT_IS_TOP_LEVEL)
    include(StepgradPackages)
  endif()
endif()
