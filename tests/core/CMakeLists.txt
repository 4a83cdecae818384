stepgrad_tests(core)
target_link_libraries(test_core PRIVATE LibZip::LibZip ZLIB::ZLIB)
target_include_directories(test_core PRIVATE ${PROJECT_SOURCE_DIR}/core/src)

add_test(NAME convolution_AVX2 COMMAND test_core "--test-case=the three passes*")
set_tests_properties(convolution_AVX2 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
# Without VNNI, or with only that for 256 bits, other instructions and other rows of the table suit.
foreach(isa AVX2 AVX2_VNNI)
  add_test(NAME integer_kernels_${isa} COMMAND test_core --test-suite=integer_kernels)
  set_tests_properties(integer_kernels_${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()
stepgrad_reads_source_tree(io/npz.cpp)
