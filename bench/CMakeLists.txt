stepgrad_program(same_logits same_logits.cpp)
target_link_libraries(same_logits PRIVATE reference_models)

stepgrad_program(float_products float_products.cpp)
target_link_libraries(float_products PRIVATE reference_models)

stepgrad_program(large_models large_models.cpp)
target_link_libraries(large_models PRIVATE reference_models)

stepgrad_program(read_dataset read_dataset.cpp)
target_link_libraries(read_dataset PRIVATE datasets)

add_subdirectory(networks)
add_subdirectory(training)
