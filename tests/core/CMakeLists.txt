stepgrad_tests(core)
target_link_libraries(test_core PRIVATE LibZip::LibZip ZLIB::ZLIB)
target_include_directories(test_core PRIVATE ${PROJECT_SOURCE_DIR}/core/src)

add_test(NAME convolution_AVX2 COMMAND test_core "--test-case=the three passes*")
# Without VNNI, other rows of the table suit.
add_test(NAME integer_kernels_AVX2 COMMAND test_core --test-suite=integer_kernels)
set_tests_properties(convolution_AVX2 integer_kernels_AVX2 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
stepgrad_reads_source_tree(io/npz.cpp)
