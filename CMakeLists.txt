cmake_minimum_required(VERSION 3.21)

file(STRINGS include/moeops/base.h moeops_version REGEX "define MOE_VERSION ")
string(REGEX MATCH "[0-9.]+" moeops_version "${moeops_version}")
project(moeops VERSION ${moeops_version} LANGUAGES C
        DESCRIPTION "Mixture-of-Experts inference on the CPU")

if(MSVC)
  message(FATAL_ERROR "MSVC can use libmoeops, but cannot build it. Use MinGW-w64: see "
                      "docs/embedding.md.")
endif()
list(LENGTH CMAKE_OSX_ARCHITECTURES architectures)
if(APPLE AND architectures GREATER 1)
  message(FATAL_ERROR "Each architecture has files of its own. Build one at a time, and join them "
                      "with lipo.")
endif()

# Apple's compiler comes without OpenMP.
set(expects_openmp ON)
if(APPLE)
  find_package(OpenMP QUIET COMPONENTS C)
  set(expects_openmp ${OpenMP_C_FOUND})
endif()
option(MOEOPS_OPENMP "Use OpenMP for threads" ${expects_openmp})
option(MOEOPS_AVXVNNI "Build the avxvnni backend, which is tested under emulation but untimed" ON)
option(MOEOPS_AVX512 "Build the avx512 backend" ON)
option(MOEOPS_LLAMA "Build moeops-llama and its plug-in for llama.cpp" OFF)
option(MOEOPS_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library, not a static one" ON)
  option(BUILD_TESTING "Build the tests (needs cmocka)" ON)
  option(MOEOPS_EXAMPLES "Build the examples" ON)
  option(MOEOPS_BENCH "Build moeops-bench" ON)
  option(MOEOPS_PYTHON "Build the Python package's extension, as pip does" OFF)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_compile_options(-Wall -Wextra)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
# Files have static names in common, and flags of their own.
set(CMAKE_UNITY_BUILD OFF)
# Results are exact and repeatable only if every FMA is one that somebody wrote, whatever flags a
# parent project sets. Without the first of these, clang warns after -ffast-math.
set(strict_math "SHELL:-ffp-contract=off -fno-fast-math -ffp-contract=off")

add_subdirectory(src)
if(MOEOPS_LLAMA)
  add_subdirectory(src/llama)
endif()

if(PROJECT_IS_TOP_LEVEL)
  if(BUILD_TESTING)
    enable_testing()
  endif()
  if(MOEOPS_EXAMPLES)
    add_subdirectory(examples)
  endif()
  if(MOEOPS_BENCH)
    add_subdirectory(bench)
  endif()
  if(MOEOPS_PYTHON)
    add_subdirectory(python)
  endif()
  if(BUILD_TESTING)
    add_subdirectory(tests)
  endif()
endif()
