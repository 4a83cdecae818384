stepgrad_tests(quant)
