file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/src src/*.cpp)
stepgrad_module(quant USES core autograd nn SOURCES ${sources})

target_link_libraries(stepgrad_quant PRIVATE
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> OpenMP::OpenMP_CXX)

# protozero is only headers, and has no CMake package.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
target_include_directories(stepgrad_quant SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
