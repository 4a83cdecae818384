find_package(doctest REQUIRED)

# Tests are mostly assertions, so they are built for compile time rather than for speed.
function(stepgrad_test_flags target)
  stepgrad_flags(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_compile_definitions(${target} PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  foreach(module core autograd nn quant)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/${module}/internal)
  endforeach()
  target_link_libraries(${target} PRIVATE stepgrad::stepgrad doctest::doctest)
endfunction()

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support OBJECT ${support})
stepgrad_test_flags(test_support)
target_link_libraries(test_support PUBLIC hwy::hwy)

# Builds the suites without the examples, benchmarks and drivers.
add_custom_target(test_programs)

# One program of the sources that match the patterns after the name, or else of all those in and
# below the calling folder.
function(stepgrad_tests name)
  if(ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(test_${name} ${sources})
  stepgrad_test_flags(test_${name})
  target_link_libraries(test_${name} PRIVATE test_support)
  add_dependencies(test_programs test_${name})
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

# Runs the cases of the program test_OF that the flags in CASES pick again, in another ENVIRONMENT.
# doctest itself passes when they pick none, and ctest ignores its status under a PASS expression.
function(stepgrad_tests_again name)
  cmake_parse_arguments(ARG "" OF "CASES;ENVIRONMENT" ${ARGN})
  add_test(NAME ${name} COMMAND test_${ARG_OF} ${ARG_CASES})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${ARG_ENVIRONMENT}" TIMEOUT 1800
    FAIL_REGULAR_EXPRESSION "test cases: +0 ;Status: FAILURE")
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  get_filename_component(folder ${folder} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
