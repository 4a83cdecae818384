stepgrad_tests(autograd)

# oneDNN's byte products saturate on CPUs without VNNI; this makes a newer CPU behave like those.
foreach(isa AVX512_CORE AVX2 SSE41)
  add_test(NAME integer_products_${isa} COMMAND test_autograd --test-suite=integer_products)
  set_tests_properties(integer_products_${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()
