stepgrad_module(quant USES core autograd nn)

find_package(Eigen3 REQUIRED NO_MODULE)

target_link_libraries(stepgrad_quant PRIVATE
  $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> OpenMP::OpenMP_CXX)

# protozero is only headers, and has no CMake package.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
target_include_directories(stepgrad_quant SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
