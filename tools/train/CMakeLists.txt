# The trainer of any Layer on any Dataset.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
stepgrad_tool_library(trainer ${sources})
target_include_directories(trainer PUBLIC ${PROJECT_SOURCE_DIR}/core/internal
  PRIVATE ${PROJECT_SOURCE_DIR}/nn/internal)
target_link_libraries(trainer PUBLIC datasets stepgrad::stepgrad)
