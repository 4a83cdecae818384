stepgrad_tests(pytorch)
