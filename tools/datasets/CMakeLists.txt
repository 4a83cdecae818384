find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

# The reader behind --data. It is linked into the programs, and is not installed.
add_library(datasets STATIC arrays.cpp csv.cpp csv_columns.cpp csv_lines.cpp dataset.cpp
  encoding.cpp labels.cpp layout.cpp names.cpp pixels.cpp samples.cpp source.cpp text.cpp)
stepgrad_flags(datasets)
target_include_directories(datasets PUBLIC .. PRIVATE ${PROJECT_SOURCE_DIR}/core/internal)
target_include_directories(datasets SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
target_compile_definitions(datasets PRIVATE ZLIB_CONST)
target_link_libraries(datasets
  PUBLIC stepgrad::stepgrad
  PRIVATE ${UTF8PROC_LIBRARY} ZLIB::ZLIB)
