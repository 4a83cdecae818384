stepgrad_program(same_logits same_logits.cpp)
target_link_libraries(same_logits PRIVATE reference_models)

add_subdirectory(training)
