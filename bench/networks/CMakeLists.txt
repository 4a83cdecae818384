# An imported network gets its widths, and has its grids frozen, by the command's own code.
add_library(workloads STATIC architectures.cpp workload.cpp)
stepgrad_flags(workloads)
target_include_directories(workloads PUBLIC ..)
target_link_libraries(workloads PUBLIC reference_models PRIVATE commands)

stepgrad_program(make_model make_model.cpp)
target_link_libraries(make_model PRIVATE workloads)
