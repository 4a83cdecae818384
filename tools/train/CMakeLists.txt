# The trainer of any Layer on any Dataset. It is linked into the programs, and is not installed.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
add_library(trainer STATIC ${sources})
stepgrad_flags(trainer)
target_include_directories(trainer PUBLIC .. ${PROJECT_SOURCE_DIR}/core/internal)
target_link_libraries(trainer PUBLIC datasets stepgrad::stepgrad)
