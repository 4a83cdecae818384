stepgrad_program(step_worker step_worker.cpp)
target_link_libraries(step_worker PRIVATE workloads)

stepgrad_program(layer_worker layer_worker.cpp)

add_executable(onednn_floor onednn_floor.cpp)
stepgrad_flags(onednn_floor)
target_link_libraries(onednn_floor PRIVATE OneDNN::OneDNN)
