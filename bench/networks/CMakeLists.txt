# An imported network gets its widths, and has its grids frozen, by the command's own code.
set(quantize ${PROJECT_SOURCE_DIR}/tools/cli/quantize)
add_library(workloads STATIC architectures.cpp workload.cpp ${quantize}/pace.cpp
  ${quantize}/widths.cpp)
stepgrad_flags(workloads)
target_include_directories(workloads PUBLIC ..)
target_link_libraries(workloads PUBLIC reference_models PRIVATE trainer)

stepgrad_program(make_model make_model.cpp)
target_link_libraries(make_model PRIVATE workloads)
