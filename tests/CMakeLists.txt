find_package(cmocka CONFIG QUIET)
if(NOT cmocka_FOUND)
  message(FATAL_ERROR "The tests need cmocka. Install it (on Debian: apt-get install "
                      "libcmocka-dev), or build without them: -DBUILD_TESTING=OFF")
endif()

function(moeops_add_test name source)
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE ${ARGN})
  if(NOT WIN32) # which looks for a DLL beside the program
    set_target_properties(test_${name} PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endif()
  add_test(NAME ${name} COMMAND test_${name})
  # Some tests run more threads than there are cores, and idle ones must not spin.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

option(MOEOPS_EMULATE_AVX512 "Run the avx512 backend on AVX2, slowly, to test it (needs SIMDe)" OFF)
option(MOEOPS_EMULATE_AVXVNNI "The same for the avxvnni backend" OFF)
if(MOEOPS_EMULATE_AVX512 OR MOEOPS_EMULATE_AVXVNNI)
  add_subdirectory(emulation)
endif()

# The C tests reach below the public API, so they link the library's objects, not its exports.
add_library(moeops_objects STATIC $<TARGET_OBJECTS:moeops>)
set_target_properties(moeops_objects PROPERTIES LINKER_LANGUAGE C)
add_dependencies(moeops_objects moeops)
get_target_property(moeops_libraries moeops LINK_LIBRARIES)
target_link_libraries(moeops_objects PUBLIC ${moeops_libraries})

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(moeops_test_support STATIC ${support})
target_link_libraries(moeops_test_support PUBLIC moeops_objects ${CMOCKA_LIBRARIES})
target_include_directories(moeops_test_support PUBLIC
  ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(moeops_test_support SYSTEM PUBLIC ${CMOCKA_INCLUDE_DIR})
target_compile_definitions(moeops_test_support PUBLIC _GNU_SOURCE)
target_compile_options(moeops_test_support PUBLIC ${strict_math})

# A DLL serves all that it exports, and the objects only the rest.
if(WIN32 AND BUILD_SHARED_LIBS)
  set(dll moeops::moeops -Wl,--allow-multiple-definition)
endif()

file(GLOB tests CONFIGURE_DEPENDS ops/test_*.c formats/test_*.c runtime/test_*.c)
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  list(FILTER tests EXCLUDE REGEX "/test_(affinity|limits|paging)[.]c$")
endif()
foreach(source ${tests})
  string(REGEX REPLACE ".*/test_(.*)\\.c$" "\\1" name ${source})
  moeops_add_test(${name} ${source} moeops_test_support ${dll})
endforeach()

file(GLOB kernel_checks CONFIGURE_DEPENDS kernels/*.c)
moeops_add_test(kernels "${kernel_checks}" moeops_test_support)
target_compile_definitions(test_kernels PRIVATE $<$<BOOL:${MOEOPS_COMPILES_I8MM}>:MOEOPS_COMPILES_I8MM>)
set_tests_properties(kernels batches PROPERTIES COST 100) # the longest go first
add_test(NAME kernels.bench COMMAND test_kernels --bench route.keys)
set_tests_properties(kernels.bench PROPERTIES ENVIRONMENT MOEOPS_TEST_BACKEND=
  PASS_REGULAR_EXPRESSION "[1-9][0-9]* ns" FAIL_REGULAR_EXPRESSION FAILED)

find_package(Threads REQUIRED)
target_link_libraries(test_hosts PRIVATE Threads::Threads)

if(MOEOPS_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS C)
  target_link_libraries(test_threads PRIVATE OpenMP::OpenMP_C)
  add_test(NAME thread_limit COMMAND test_threads)
  set_tests_properties(thread_limit PROPERTIES
    ENVIRONMENT "OMP_WAIT_POLICY=passive;OMP_THREAD_LIMIT=2")
  if(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT CMAKE_CROSSCOMPILING)
    moeops_add_test(late_load runtime/late_load.c OpenMP::OpenMP_C ${CMOCKA_LIBRARIES} ${CMAKE_DL_LIBS})
    target_include_directories(test_late_load PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMOCKA_INCLUDE_DIR})
    target_compile_definitions(test_late_load PRIVATE _GNU_SOURCE LIBRARY="$<TARGET_FILE:moeops>")
    add_dependencies(test_late_load moeops)
  endif()
endif()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  moeops_add_test(cxx runtime/test_cxx.cpp moeops::moeops ${CMOCKA_LIBRARIES})
  target_include_directories(test_cxx SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
  target_compile_options(test_cxx PRIVATE -pedantic-errors)
  set_target_properties(test_cxx PROPERTIES
    CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
endif()

if(MOEOPS_LLAMA)
  add_subdirectory(llama)
endif()

option(MOEOPS_FUZZ "Build the fuzz targets (needs clang; see fuzz/CMakeLists.txt)" OFF)
if(MOEOPS_FUZZ)
  add_subdirectory(fuzz)
endif()
