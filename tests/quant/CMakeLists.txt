stepgrad_tests(quant)
stepgrad_reads_source_tree(learned_ranges.cpp)
# The models are tiny, so on a busy machine spinning threads would take most of the time.
set_tests_properties(quant PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
