stepgrad_module(quant USES core autograd nn)

find_package(Eigen3 REQUIRED NO_MODULE)

target_link_libraries(stepgrad_quant PRIVATE
  $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> OpenMP::OpenMP_CXX)

# protozero is only headers, and has no CMake package.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
target_include_directories(stepgrad_quant SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

# Generated C carries its kernels as text.
file(GLOB kernels CONFIGURE_DEPENDS src/c/kernels/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
set(kernel_texts "")
foreach(kernel IN LISTS kernels)
  get_filename_component(name ${kernel} NAME_WE)
  file(READ ${kernel} text)
  string(APPEND kernel_texts "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
configure_file(src/c/kernel_texts.cpp.in kernel_texts.cpp @ONLY)
target_sources(stepgrad_quant PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel_texts.cpp)
