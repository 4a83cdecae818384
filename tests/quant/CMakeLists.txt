stepgrad_tests(quant quanters/*.cpp passes/*.cpp fit/*.cpp)
target_include_directories(test_quant PRIVATE ${PROJECT_SOURCE_DIR}/quant/src)
stepgrad_reads_source_tree(quanters/learned_ranges.cpp)
# The models are tiny, so on a busy machine spinning threads would take most of the time.
set_tests_properties(quant PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

stepgrad_tests(model nets/*.cpp model/*.cpp plan/*.cpp engine/*.cpp c/*.cpp graph/*.cpp
  import/*.cpp npz/*.cpp)
target_link_libraries(test_model PRIVATE reference_models)

# oneDNN's byte products saturate on CPUs without VNNI; this makes a newer CPU behave like those.
add_test(NAME model_exactness_AVX2 COMMAND test_model --test-suite=exactness)
set_property(TEST model_exactness_AVX2 PROPERTY ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
# The models are tiny, so on a busy machine spinning threads would take most of the time.
set_property(TEST model model_exactness_AVX2 APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)
set_tests_properties(model model_exactness_AVX2 PROPERTIES TIMEOUT 1800)

add_executable(make_released_files EXCLUDE_FROM_ALL model/released/make_files.cpp)
stepgrad_test_flags(make_released_files)
stepgrad_reads_source_tree(model/released_files.cpp)
