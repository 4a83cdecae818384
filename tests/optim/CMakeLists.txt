stepgrad_tests(optim)
