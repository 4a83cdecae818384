find_package(CLI11 REQUIRED)

add_library(short_waits OBJECT short_waits.cpp)
stepgrad_flags(short_waits)

# Flag parsing is large and runs once, so it is not worth optimizing.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

stepgrad_program(stepgrad_command main.cpp commands.cpp inspect.cpp run.cpp)
set_target_properties(stepgrad_command PROPERTIES OUTPUT_NAME stepgrad)
target_include_directories(stepgrad_command PRIVATE ${PROJECT_SOURCE_DIR}/core/internal)
target_link_libraries(stepgrad_command PRIVATE datasets pictures CLI11::CLI11)
