file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/src src/*.cpp)
stepgrad_module(quant USES core autograd nn SOURCES ${sources})

target_link_libraries(stepgrad_quant PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
