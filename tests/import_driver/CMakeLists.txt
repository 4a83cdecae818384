stepgrad_program(import_driver main.cpp)
target_compile_options(import_driver PRIVATE -O0)
