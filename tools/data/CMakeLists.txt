find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

# The reader behind --data. It is linked into the programs, and is not installed.
# guess/ tells layouts, label columns and pixel ranges as the first release did, which users rely on.
# Nothing new goes there: a new kind of data says what it is by a flag.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(datasets STATIC ${sources})
stepgrad_flags(datasets)
target_include_directories(datasets PUBLIC .. ${PROJECT_SOURCE_DIR}/quant/internal
  PRIVATE ${PROJECT_SOURCE_DIR}/core/internal)
target_include_directories(datasets SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(datasets PUBLIC stepgrad::stepgrad PRIVATE pictures ${UTF8PROC_LIBRARY})
