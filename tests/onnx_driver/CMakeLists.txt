stepgrad_program(onnx_driver main.cpp formats.cpp networks.cpp ops.cpp)
target_compile_options(onnx_driver PRIVATE -O0)
target_include_directories(onnx_driver PRIVATE .. ${PROJECT_SOURCE_DIR}/core/internal
  ${PROJECT_SOURCE_DIR}/autograd/internal)
target_link_libraries(onnx_driver PRIVATE reference_models)
stepgrad_reads_source_tree(networks.cpp)
