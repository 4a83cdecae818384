# A program's own definitions come before those of a library, static or shared, so this transport
# replaces the library's and saves a second build without MPI.
stepgrad_tests(without_mpi)
target_sources(test_without_mpi PRIVATE ${PROJECT_SOURCE_DIR}/core/src/ranks/transport_none.cpp)
target_include_directories(test_without_mpi PRIVATE ${PROJECT_SOURCE_DIR}/core/src)
