# The flags of every target built here. Only the need for C++20 reaches users' own targets.
function(stepgrad_flags target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_link_libraries(${target} PRIVATE fmt::fmt)
  # An enclosing project's fast math would reorder the arithmetic and drop the tests for NaN.
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  get_directory_property(inherited COMPILE_OPTIONS)
  if("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}} ${inherited}" MATCHES "-Ofast|-f[a-z-]+-math")
    target_compile_options(${target} PRIVATE -fno-fast-math)
  endif()
  # Bit-identical results on every path need each multiply and add rounded on its own.
  target_compile_options(${target} PRIVATE -ffp-contract=off
    -Wall -Wextra -Wpedantic -Wno-missing-field-initializers
    $<$<BOOL:${STEPGRAD_WERROR}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 sees overlapping copies in ordinary std::string code.
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
endfunction()

# Compiles the sources of each folder as one unit, which takes a third of the time: most of a small
# file's time goes to the templates that it shares with its neighbours. A vector kernel includes
# itself once for each instruction set, so it stays alone.
function(stepgrad_units_by_folder target)
  if(DEFINED CMAKE_UNITY_BUILD AND NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} is_kernel REGEX "hwy/foreach_target" LIMIT_COUNT 1)
    if(NOT is_kernel)
      get_filename_component(path ${source} ABSOLUTE)
      cmake_path(GET path PARENT_PATH folder)
      cmake_path(GET folder FILENAME name)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
    endif()
  endforeach()
endfunction()

# One of the five library modules, of all the sources under src/ that do not match EXCEPT. It sees
# the public and internal headers of the modules that it USES, and nothing else.
function(stepgrad_module name)
  cmake_parse_arguments(ARG "" EXCEPT USES ${ARGN})
  set(target stepgrad_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} src/*.cpp)
  if(ARG_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${ARG_EXCEPT})
  endif()
  add_library(${target} ${sources})
  add_library(stepgrad::${name} ALIAS ${target})
  stepgrad_flags(${target})
  stepgrad_units_by_folder(${target})
  # Until 1.0, each minor version has a binary interface of its own.
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(BUILD_SHARED_LIBS OR CMAKE_POSITION_INDEPENDENT_CODE)
    # Otherwise GCC inlines no function that the library exports.
    target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  endif()
  # A project that sets no build type would otherwise get unoptimized kernels.
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    target_compile_options(${target} PRIVATE -O2)
  endif()
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    PRIVATE src internal)
  foreach(used IN LISTS ARG_USES)
    target_link_libraries(${target} PUBLIC stepgrad::${used})
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/${used}/internal)
  endforeach()
endfunction()

# A part of the programs, of the sources given. It is linked into them, and is not installed.
function(stepgrad_tool_library name)
  add_library(${name} STATIC ${ARGN})
  stepgrad_flags(${name})
  stepgrad_units_by_folder(${name})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/tools)
endfunction()

# A program that uses the library, and whose threads soon go to sleep when they wait.
function(stepgrad_program name)
  add_executable(${name} ${ARGN})
  stepgrad_flags(${name})
  target_link_libraries(${name} PRIVATE stepgrad::stepgrad short_waits)
endfunction()

# Tells a source where the clone is. Few are told, so that the others compile alike in every clone.
function(stepgrad_reads_source_tree source)
  set_property(SOURCE ${source} APPEND PROPERTY
    COMPILE_DEFINITIONS STEPGRAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endfunction()
