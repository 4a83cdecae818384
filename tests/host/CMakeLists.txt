stepgrad_tests(host)
target_link_libraries(test_host PRIVATE OpenMP::OpenMP_CXX)
set_tests_properties(host PROPERTIES TIMEOUT 300
  ENVIRONMENT LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/foreign_leaks.txt)

# The same convolutions when OpenMP may grant fewer threads than are asked for, and on the kernels
# of an older CPU, which wait for their threads in other ways.
foreach(setting OMP_THREAD_LIMIT=1 OMP_DYNAMIC=true OMP_MAX_ACTIVE_LEVELS=0)
  foreach(isa ALL AVX2)
    string(REGEX REPLACE "=.*" "_${isa}" name ${setting})
    stepgrad_tests_again(host_${name} OF host CASES --test-suite=fewer_threads --no-skip
      ENVIRONMENT ${setting} ONEDNN_MAX_CPU_ISA=${isa})
  endforeach()
endforeach()
stepgrad_tests_again(host_AVX2 OF host CASES "--test-case=*parallel region*"
  ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)

# Few CPUs would really lower the precision, but oneDNN's log shows on any that it may. Versions 2
# and 3 word that differently.
stepgrad_tests_again(host_precision OF host CASES "--test-case=*settings*"
  ENVIRONMENT ONEDNN_DEFAULT_FPMATH_MODE=BF16 ONEDNN_VERBOSE=1)
set_property(TEST host_precision PROPERTY PASS_REGULAR_EXPRESSION "exec,cpu,convolution")
set_property(TEST host_precision APPEND PROPERTY FAIL_REGULAR_EXPRESSION "fpmath[a-z_:]*bf16")
