stepgrad_tests(autograd)

# oneDNN's byte products saturate on CPUs without VNNI; this makes a newer CPU behave like those.
foreach(isa AVX512_CORE AVX2 SSE41)
  stepgrad_tests_again(integer_products_${isa} OF autograd CASES --test-suite=integer_products
    ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()
