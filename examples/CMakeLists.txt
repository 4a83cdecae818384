find_package(CLI11 REQUIRED)

add_library(reference_models STATIC models.cpp training_data.cpp)
stepgrad_flags(reference_models)
target_include_directories(reference_models PUBLIC .)
stepgrad_reads_source_tree(training_data.cpp)
target_link_libraries(reference_models PUBLIC datasets)

# Flag parsing is large and runs once, so it is not worth optimizing.
set_source_files_properties(mnist_qat/main.cpp post_training.cpp PROPERTIES COMPILE_OPTIONS -O0)

stepgrad_program(mnist_qat mnist_qat/main.cpp mnist_qat/run.cpp)
target_link_libraries(mnist_qat PRIVATE trainer)
stepgrad_program(post_training post_training.cpp)
foreach(program mnist_qat post_training)
  target_link_libraries(${program} PRIVATE reference_models CLI11::CLI11)
endforeach()

foreach(program classify custom_layer data_parallel export_weights quickstart)
  stepgrad_program(${program} ${program}.cpp)
endforeach()
