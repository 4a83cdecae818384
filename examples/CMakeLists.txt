add_library(reference_models STATIC models.cpp)
stepgrad_flags(reference_models)
target_include_directories(reference_models PUBLIC .)
target_link_libraries(reference_models PUBLIC stepgrad::stepgrad)
