stepgrad_program(quant_driver quant_driver.cpp)
