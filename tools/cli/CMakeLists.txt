find_package(CLI11 REQUIRED)

add_library(short_waits OBJECT short_waits.cpp)
stepgrad_flags(short_waits)

# Flag parsing is large and runs once, so it is not worth optimizing.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources short_waits.cpp)
stepgrad_program(stepgrad_command ${sources})
set_target_properties(stepgrad_command PROPERTIES OUTPUT_NAME stepgrad)
target_include_directories(stepgrad_command PRIVATE ${PROJECT_SOURCE_DIR}/core/internal)
target_link_libraries(stepgrad_command PRIVATE datasets pictures trainer CLI11::CLI11
  nlohmann_json::nlohmann_json)
