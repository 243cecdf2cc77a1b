add_executable(moeops-minimal minimal.c)
target_link_libraries(moeops-minimal PRIVATE moeops::moeops)

add_library(example-common STATIC common/demo.c common/helpers.c)
target_include_directories(example-common PUBLIC .)
target_compile_definitions(example-common PUBLIC _POSIX_C_SOURCE=200809L PRIVATE _DEFAULT_SOURCE)
find_package(Threads REQUIRED) # MinGW has clock_gettime there
target_link_libraries(example-common PUBLIC moeops::moeops m Threads::Threads)

set(cases minimal unknown_backend)

foreach(example layer routing splice paged_cache decoder)
  string(REPLACE "_" "-" program moeops-${example})
  add_executable(${program} ${example}.c)
  target_link_libraries(${program} PRIVATE example-common)
  list(APPEND cases ${example})
endforeach()

# The others map files, and the checks of their output need bash.
if(WIN32)
  foreach(example minimal layer routing splice paged-cache decoder)
    add_test(NAME example.${example} COMMAND moeops-${example})
  endforeach()
  return()
endif()

find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
if(JANSSON_INCLUDE_DIR AND JANSSON_LIBRARY)
  add_executable(moeops-checkpoint checkpoint.c)
  target_include_directories(moeops-checkpoint SYSTEM PRIVATE ${JANSSON_INCLUDE_DIR})
  target_link_libraries(moeops-checkpoint PRIVATE example-common ${JANSSON_LIBRARY})
  list(APPEND cases checkpoint bad_checkpoints)
else()
  message(STATUS "Leaving out moeops-checkpoint, which needs jansson (Debian: libjansson-dev)")
endif()

find_package(MPI QUIET COMPONENTS C)
if(MPI_FOUND AND MPIEXEC_EXECUTABLE)
  add_executable(moeops-mpi-layer mpi_layer.c)
  target_link_libraries(moeops-mpi-layer PRIVATE example-common MPI::MPI_C)
  list(APPEND host_cases mpi_1_rank mpi_2_ranks mpi_4_ranks mpi_uneven)
else()
  message(STATUS "Leaving out moeops-mpi-layer, which needs MPI (Debian: libopenmpi-dev)")
endif()

find_package(ggml CONFIG QUIET)
if(TARGET ggml::ggml-cpu)
  add_executable(moeops-ggml-op ggml_op.c)
  target_link_libraries(moeops-ggml-op PRIVATE example-common ggml::ggml-cpu)
  list(APPEND host_cases ggml_op)
else()
  message(STATUS "Leaving out moeops-ggml-op, which needs ggml-cpu (set ggml_ROOT to its prefix)")
endif()

if(BUILD_TESTING)
  add_executable(write-checkpoint ../tests/examples/write_checkpoint.c)
  target_link_libraries(write-checkpoint PRIVATE example-common)
  foreach(case IN LISTS cases host_cases)
    add_test(NAME example.${case} COMMAND bash ${PROJECT_SOURCE_DIR}/tests/examples/check.sh ${case}
                                          $<TARGET_FILE_DIR:moeops-minimal>)
  endforeach()
  # Ranks and threads wait for each other, so a fault in these is likely to be a hang.
  foreach(case IN LISTS host_cases)
    set_tests_properties(example.${case} PROPERTIES TIMEOUT 120
                                                    ENVIRONMENT MPIEXEC=${MPIEXEC_EXECUTABLE})
  endforeach()
endif()
