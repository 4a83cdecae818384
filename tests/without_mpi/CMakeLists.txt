# The linker prefers this transport to the library's, which saves a second build without MPI.
stepgrad_tests(without_mpi)
target_sources(test_without_mpi PRIVATE ${PROJECT_SOURCE_DIR}/core/src/transport_none.cpp)
