stepgrad_tests(quant quanters/*.cpp passes/*.cpp fit/*.cpp)
target_include_directories(test_quant PRIVATE ${PROJECT_SOURCE_DIR}/quant/src)
stepgrad_reads_source_tree(quanters/learned_ranges.cpp)
# The models are tiny, so on a busy machine spinning threads would take most of the time.
set_tests_properties(quant PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

stepgrad_tests(model nets/*.cpp model/*.cpp plan/*.cpp engine/*.cpp c/header.cpp graph/*.cpp
  import/*.cpp npz/*.cpp)
target_link_libraries(test_model PRIVATE reference_models)
set_tests_properties(model PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive TIMEOUT 1800)

# oneDNN's byte products saturate on CPUs without VNNI; this makes a newer CPU behave like those.
stepgrad_tests_again(model_exactness_AVX2 OF model CASES --test-suite=exactness
  ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2 OMP_WAIT_POLICY=passive)

add_executable(make_released_files EXCLUDE_FROM_ALL model/released/make_files.cpp)
stepgrad_test_flags(make_released_files)
stepgrad_reads_source_tree(model/released_files.cpp)

# These compile what they generate, with cc.
stepgrad_tests(generated_c nets/nets.cpp nets/random_net.cpp c/generated/*.cpp)
target_include_directories(test_generated_c PRIVATE ${PROJECT_SOURCE_DIR}/quant/src)
target_link_libraries(test_generated_c PRIVATE reference_models)
stepgrad_reads_source_tree(c/generated/on_host.cpp)
stepgrad_reads_source_tree(c/generated/files.cpp)
set_tests_properties(generated_c PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive TIMEOUT 1800)

# Exports the same random networks for tests/interop, which has more compilers and the emulator.
add_executable(c_driver c/driver.cpp c/generated/device_net.cpp nets/random_net.cpp)
stepgrad_test_flags(c_driver)
target_compile_definitions(c_driver PRIVATE DOCTEST_CONFIG_DISABLE)
