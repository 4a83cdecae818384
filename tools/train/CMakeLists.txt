# The trainer of any Layer on any Dataset. It is linked into the programs, and is not installed.
add_library(trainer STATIC divergence.cpp metrics.cpp output_folder.cpp progress.cpp report_page.cpp
  trainer.cpp)
stepgrad_flags(trainer)
target_include_directories(trainer PUBLIC .. ${PROJECT_SOURCE_DIR}/core/internal)
target_link_libraries(trainer PUBLIC stepgrad::stepgrad)
