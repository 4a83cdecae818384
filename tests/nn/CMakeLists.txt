stepgrad_tests(nn)
