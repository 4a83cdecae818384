stepgrad_tests(pytorch)
stepgrad_reads_source_tree(cases.cpp)
