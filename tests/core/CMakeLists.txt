stepgrad_tests(core)
target_link_libraries(test_core PRIVATE LibZip::LibZip ZLIB::ZLIB)
target_include_directories(test_core PRIVATE ${PROJECT_SOURCE_DIR}/core/src)

stepgrad_tests_again(convolution_AVX2 OF core CASES "--test-case=the three passes*"
  ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
# Without VNNI, or with only that for 256 bits, other instructions and other rows of the table suit.
foreach(isa AVX2 AVX2_VNNI)
  stepgrad_tests_again(integer_kernels_${isa} OF core CASES --test-suite=integer_kernels
    ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()
stepgrad_reads_source_tree(io/npz.cpp)
