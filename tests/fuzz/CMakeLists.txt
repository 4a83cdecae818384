option(STEPGRAD_FUZZ "Instrument the library for libFuzzer, and build fuzz_readers" OFF)

find_package(JPEG REQUIRED)

add_library(fuzz_targets OBJECT mutation.cpp onnx_seeds.cpp seeds.cpp targets.cpp
  ../tools/encoded_bytes.cpp)
stepgrad_test_flags(fuzz_targets)
target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/quant/src)
target_include_directories(fuzz_targets SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# The linker would also give the library this file's copy of the JSON parser.
set_source_files_properties(mutation.cpp PROPERTIES COMPILE_OPTIONS -O1)
stepgrad_reads_source_tree(seeds.cpp)
target_link_libraries(fuzz_targets PUBLIC commands pictures nlohmann_json::nlohmann_json JPEG::JPEG
  ZLIB::ZLIB)

stepgrad_tests(fuzz mutated_files.cpp)
target_link_libraries(test_fuzz PRIVATE fuzz_targets)

# Defined in every build, since the linter takes a file's flags from the preset by_file.
add_library(fuzz_entry OBJECT EXCLUDE_FROM_ALL libfuzzer.cpp)
stepgrad_test_flags(fuzz_entry)
target_link_libraries(fuzz_entry PRIVATE fuzz_targets)

if(NOT STEPGRAD_FUZZ)
  return()
endif()

add_executable(fuzz_readers ../support/op_functions.cpp)
stepgrad_test_flags(fuzz_readers)
target_link_libraries(fuzz_readers PRIVATE fuzz_entry fuzz_targets)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
add_dependencies(test_programs fuzz_readers)

# Keeps the fuzzer itself working: it reads the seeds and a few mutants.
add_test(NAME libfuzzer COMMAND fuzz_readers -seed=1 -runs=500)
set_tests_properties(libfuzzer PROPERTIES ENVIRONMENT STEPGRAD_FUZZ_TARGET=npz)

foreach(module core autograd nn optim quant)
  target_compile_options(stepgrad_${module} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
foreach(library commands datasets model_data pictures)
  target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
# Tracing the comparisons of the kernels' loops would take most of the time and guide nothing.
# Highway's scalar code converts NaN to an integer with a cast, which the vector code does freely.
file(GLOB_RECURSE kernels ${PROJECT_SOURCE_DIR}/core/src/kernels/*.cpp)
set_property(SOURCE ${kernels} TARGET_DIRECTORY stepgrad_core APPEND PROPERTY
  COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link,float-cast-overflow)
