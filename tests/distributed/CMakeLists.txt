stepgrad_tests(distributed)
target_link_libraries(test_distributed PRIVATE reference_models)

if(NOT STEPGRAD_HAS_MPI OR NOT MPIEXEC_EXECUTABLE)
  message(STATUS "stepgrad: the tests on several ranks WILL NOT RUN without MPI")
  add_test(NAME distributed_NOT_TESTED_WITHOUT_MPI COMMAND sh -c
    "echo 'The tests on 2 and 3 ranks need a build with MPI.'; [ \"$CI\" != true ] && exit 77")
  set_tests_properties(distributed_NOT_TESTED_WITHOUT_MPI PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

# Open MPI's flags for local ranks, which may outnumber the CPUs and run as root in a container.
set(local_ranks --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1
  --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo)
foreach(ranks 2 3)
  add_test(NAME distributed_${ranks}_ranks
    COMMAND ${MPIEXEC_EXECUTABLE} ${local_ranks} -n ${ranks} $<TARGET_FILE:test_distributed>)
  # Open MPI leaks memory of its own.
  set_tests_properties(distributed_${ranks}_ranks PROPERTIES TIMEOUT 600
    ENVIRONMENT "STEPGRAD_TEST_RANKS=${ranks};OMP_NUM_THREADS=1;ASAN_OPTIONS=detect_leaks=0")
endforeach()
