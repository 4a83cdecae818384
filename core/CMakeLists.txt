stepgrad_module(core EXCEPT transport_)

target_link_libraries(stepgrad_core PRIVATE hwy::hwy $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
  LibZip::LibZip OneDNN::OneDNN OpenMP::OpenMP_CXX ZLIB::ZLIB)

# Kernels are built for AVX-512, AVX2, NEON and plain scalar code, and chosen when they run. Vectors
# of unknown length (SVE, RVV) cannot be members of the kernels' structs. From Highway 1.0.7 on, plain
# NEON is HWY_NEON_WITHOUT_AES, and the kernels need no more than that. Newer compilers would get
# EMU128 in place of the scalar code, and in Highway 1.4 its division by zero gives 0.
set(neon $<IF:$<VERSION_LESS:${hwy_VERSION},1.0.7>,HWY_NEON,HWY_NEON_WITHOUT_AES>)
target_compile_definitions(stepgrad_core PRIVATE HWY_BROKEN_EMU128=1
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|${neon}|HWY_SCALAR))")

set_source_files_properties(src/runtime/version.cpp PROPERTIES
  COMPILE_DEFINITIONS STEPGRAD_VERSION="${PROJECT_VERSION}")

if(STEPGRAD_MPI)
  # FindMPI caches this choice, and an enclosing project may want MPI's C++ bindings.
  set(MPI_CXX_SKIP_MPICXX ${PROJECT_IS_TOP_LEVEL})
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(STEPGRAD_MPI AND MPI_CXX_FOUND)
  message(STATUS "stepgrad: with MPI")
  # Only one file sees MPI's headers and flags.
  target_sources(stepgrad_core PRIVATE src/ranks/transport_mpi.cpp)
  list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_includes)
  set_source_files_properties(src/ranks/transport_mpi.cpp PROPERTIES
    COMPILE_OPTIONS "${mpi_includes};${MPI_CXX_COMPILE_OPTIONS}"
    COMPILE_DEFINITIONS "${MPI_CXX_COMPILE_DEFINITIONS}")
  set(STEPGRAD_HAS_MPI ON CACHE INTERNAL "")
  target_link_libraries(stepgrad_core PRIVATE
    "$<BUILD_INTERFACE:${MPI_CXX_LIBRARIES}>" $<INSTALL_INTERFACE:MPI::MPI_CXX>)
else()
  message(STATUS "stepgrad: without MPI, so programs run as one rank")
  target_sources(stepgrad_core PRIVATE src/ranks/transport_none.cpp)
  set(STEPGRAD_HAS_MPI OFF CACHE INTERNAL "")
endif()
