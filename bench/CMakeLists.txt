# It reads the machine from /proc, and measures the limits on OpenMP's threads.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT MOEOPS_OPENMP)
  message(STATUS "Leaving out moeops-bench, which needs Linux and OpenMP")
  return()
endif()
find_package(OpenMP REQUIRED COMPONENTS C)

file(GLOB sources CONFIGURE_DEPENDS *.c layer/*.c ops/*.c)
list(FILTER sources EXCLUDE REGEX "/(ggml_layer|instructions)[.]c$")
add_executable(moeops-bench ${sources} ../examples/common/helpers.c)
target_include_directories(moeops-bench PRIVATE . ../examples)
target_link_libraries(moeops-bench PRIVATE moeops::moeops OpenMP::OpenMP_C m ${CMAKE_DL_LIBS})
target_compile_definitions(moeops-bench PRIVATE _POSIX_C_SOURCE=200809L _DEFAULT_SOURCE
  DIE_PREFIX="moeops-bench" $<$<BOOL:${MOEOPS_COMPILES_AVXVNNI}>:MOEOPS_COMPILES_AVXVNNI>
  PEER_DIRECTORY="${CMAKE_CURRENT_BINARY_DIR}"
  PYTORCH_DRIVER="${CMAKE_CURRENT_SOURCE_DIR}/ops/pytorch_driver.py")

add_executable(moeops-instructions layer/instructions.c layer/weights.c ../examples/common/helpers.c)
target_include_directories(moeops-instructions PRIVATE . ../examples)
target_link_libraries(moeops-instructions PRIVATE moeops::moeops m)
target_compile_definitions(moeops-instructions PRIVATE _DEFAULT_SOURCE DIE_PREFIX="moeops-instructions")

set(MOEOPS_GGML_PREFIX "" CACHE PATH "Where a shared, native ggml is installed, to compare with")
set(MOEOPS_IK_PREFIX "" CACHE PATH "The same for the ggml of ik_llama.cpp")

function(moeops_add_peer name prefix)
  add_library(peer-${name} MODULE layer/ggml_layer.c)
  set_target_properties(peer-${name} PROPERTIES PREFIX "" SUFFIX .so)
  target_include_directories(peer-${name} SYSTEM PRIVATE ${prefix}/include)
  target_include_directories(peer-${name} PRIVATE . ../examples)
  target_compile_definitions(peer-${name} PRIVATE _DEFAULT_SOURCE)
  foreach(library IN LISTS ARGN)
    find_library(path_of_${library} ${library} PATHS ${prefix} PATH_SUFFIXES lib lib64
                 NO_DEFAULT_PATH NO_CACHE REQUIRED)
    target_link_libraries(peer-${name} PRIVATE ${path_of_${library}})
  endforeach()
  add_dependencies(moeops-bench peer-${name})
endfunction()

if(MOEOPS_GGML_PREFIX)
  moeops_add_peer(ggml ${MOEOPS_GGML_PREFIX} ggml-cpu ggml-base)
endif()
if(MOEOPS_IK_PREFIX)
  moeops_add_peer(ik ${MOEOPS_IK_PREFIX} ggml)
  target_compile_definitions(peer-ik PRIVATE PEER_IK)
endif()

if(BUILD_TESTING)
  add_test(NAME bench_models_cores COMMAND moeops-bench --shapes tiny --tokens 40 --rounds 1 --scaling 8)
  set_tests_properties(bench_models_cores PROPERTIES PASS_REGULAR_EXPRESSION "tiny +40 +8 +[1-4] ")
  add_test(NAME bench_runs COMMAND moeops-bench --shapes tiny --tokens 1,40 --rounds 1 --json
           --contenders moeops:wint2,moeops:q4_k,moeops:mxfp4,moeops:bf16,moeops:wint2:exact,moeops:wint4:packed,moeops:wint2:packed+rotated,moeops:fp8,moeops:fp4,moeops:int4,moeops:gptq-reordered:packed,moeops:awq:packed,moeops:bf16:packed+transposed,moeops:wint2:ffn)
  set_tests_properties(bench_runs PROPERTIES
    PASS_REGULAR_EXPRESSION "\"T\": 40, [^\n]*\"variant\": \"ffn\", \"ms\": [0-9]")
  # Fails if any op differs from the reference.
  add_test(NAME bench_ops_run COMMAND moeops-bench --ops --scale 0.01 --rounds 1 --json)
  set_tests_properties(bench_ops_run PROPERTIES
    PASS_REGULAR_EXPRESSION "\"limit_capacity\", \"T\": 1, \"us\": [0-9]")
endif()
