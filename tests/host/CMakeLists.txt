stepgrad_tests(host)
target_link_libraries(test_host PRIVATE OpenMP::OpenMP_CXX)
set_tests_properties(host PROPERTIES TIMEOUT 300
  ENVIRONMENT LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/foreign_leaks.txt)

# The same convolutions when OpenMP may grant fewer threads than are asked for, and on the kernels
# of an older CPU, which wait for their threads in other ways.
foreach(setting OMP_THREAD_LIMIT=1 OMP_DYNAMIC=true OMP_MAX_ACTIVE_LEVELS=0)
  foreach(isa ALL AVX2)
    string(REGEX REPLACE "=.*" "_${isa}" name ${setting})
    add_test(NAME host_${name} COMMAND test_host --test-suite=fewer_threads --no-skip)
    set_tests_properties(host_${name} PROPERTIES TIMEOUT 300
      ENVIRONMENT "${setting};ONEDNN_MAX_CPU_ISA=${isa}")
  endforeach()
endforeach()
add_test(NAME host_AVX2 COMMAND test_host "--test-case=*parallel region*")
set_tests_properties(host_AVX2 PROPERTIES TIMEOUT 300 ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)

# Few CPUs would really lower the precision, but oneDNN's log shows on any that it may.
add_test(NAME host_precision COMMAND test_host "--test-case=*settings*")
set_tests_properties(host_precision PROPERTIES
  ENVIRONMENT "ONEDNN_DEFAULT_FPMATH_MODE=BF16;ONEDNN_VERBOSE=1"
  PASS_REGULAR_EXPRESSION "exec,cpu,convolution" FAIL_REGULAR_EXPRESSION "fpmath:bf16")
