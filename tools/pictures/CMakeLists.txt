find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)

# The reader of PNG and JPEG. It is linked into the programs, and is not installed.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(pictures STATIC ${sources})
stepgrad_flags(pictures)
target_include_directories(pictures PUBLIC ..)
target_include_directories(pictures SYSTEM PRIVATE ${EXIF_INCLUDE_DIR})
target_link_libraries(pictures PUBLIC stepgrad::core PRIVATE JPEG::JPEG PNG::PNG ${EXIF_LIBRARY})
