stepgrad_tests(core)
target_link_libraries(test_core PRIVATE ZLIB::ZLIB)
