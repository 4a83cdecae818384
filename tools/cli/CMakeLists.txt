find_package(CLI11 REQUIRED)

add_library(short_waits OBJECT short_waits.cpp)
stepgrad_flags(short_waits)

# What the subcommands do.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources main.cpp short_waits.cpp)
stepgrad_tool_library(commands ${sources})
target_link_libraries(commands PUBLIC model_data trainer PRIVATE pictures nlohmann_json::nlohmann_json)

# Flag parsing is large and runs once, so it is not worth optimizing.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
stepgrad_program(stepgrad_command main.cpp)
set_target_properties(stepgrad_command PROPERTIES OUTPUT_NAME stepgrad)
target_link_libraries(stepgrad_command PRIVATE commands CLI11::CLI11)
