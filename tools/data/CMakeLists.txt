find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

# The reader behind --data.
# guess/ tells layouts, label columns and pixel ranges as the first release did, which users rely on.
# Nothing new goes there: a new kind of data says what it is by a flag.
file(GLOB sources CONFIGURE_DEPENDS *.cpp guess/*.cpp)
stepgrad_tool_library(datasets ${sources})
target_include_directories(datasets PUBLIC ${PROJECT_SOURCE_DIR}/quant/internal
  PRIVATE ${PROJECT_SOURCE_DIR}/core/internal)
target_include_directories(datasets SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(datasets PUBLIC stepgrad::stepgrad PRIVATE ${UTF8PROC_LIBRARY})

# On top of that, what reads data to suit a given model's inputs and outputs.
file(GLOB sources CONFIGURE_DEPENDS for_model/*.cpp)
stepgrad_tool_library(model_data ${sources})
target_include_directories(model_data PRIVATE ${PROJECT_SOURCE_DIR}/core/internal)
target_link_libraries(model_data PUBLIC datasets PRIVATE pictures)
