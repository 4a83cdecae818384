find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)

# The reader of PNG and JPEG.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
stepgrad_tool_library(pictures ${sources})
target_include_directories(pictures SYSTEM PRIVATE ${EXIF_INCLUDE_DIR})
target_link_libraries(pictures PUBLIC stepgrad::core PRIVATE JPEG::JPEG PNG::PNG ${EXIF_LIBRARY})
