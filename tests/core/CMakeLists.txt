stepgrad_tests(core)
target_link_libraries(test_core PRIVATE ZLIB::ZLIB)
target_include_directories(test_core PRIVATE ${PROJECT_SOURCE_DIR}/core/src)
