find_package(JPEG REQUIRED)

stepgrad_tests(tools)
target_link_libraries(test_tools PRIVATE model_data pictures trainer JPEG::JPEG ZLIB::ZLIB)
# cli/programs.cpp runs these, and finds them beside itself.
add_dependencies(test_tools mnist_qat stepgrad_command)
set_tests_properties(tools PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive TIMEOUT 600)
