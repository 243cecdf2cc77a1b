file(GLOB sources CONFIGURE_DEPENDS
     api/*.c core/*.c formats/*.c ops/*.c ops/attention/*.c reference/*.c kernels/*.c
     kernels/portable/*.c)

# Compiles kernels/FOLDER/FILES and kernels/simd/SHARED for one ISA. Its flags go on those files
# alone, so that the rest of the library runs on any CPU of its architecture.
function(moeops_add_isa name)
  cmake_parse_arguments(PARSE_ARGV 1 isa "" "FOLDER" "FILES;SHARED;FLAGS")
  list(TRANSFORM isa_FILES PREPEND kernels/${isa_FOLDER}/ OUTPUT_VARIABLE files)
  foreach(shared IN LISTS isa_SHARED)
    set(file ${CMAKE_CURRENT_BINARY_DIR}/${name}/${shared})
    file(CONFIGURE OUTPUT ${file} CONTENT
         "#include \"kernels/${isa_FOLDER}/isa.h\"\n#include \"kernels/simd/${shared}\" // NOLINT\n")
    list(APPEND files ${file})
  endforeach()
  set_source_files_properties(${files} PROPERTIES
    COMPILE_OPTIONS "${isa_FLAGS}" COMPILE_DEFINITIONS "MOE_ISA=${name};MOE_BASE_ISA=${isa_FOLDER}")
  set(sources ${sources} ${files} PARENT_SCOPE)
endfunction()

# An older compiler or assembler still builds the rest.
include(CheckCSourceCompiles)
function(moeops_check_isa kernels result instruction)
  list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
  check_c_source_compiles("int main(void) { __asm__(\"${instruction}\"); return 0; }" ${result})
  if(NOT ${result})
    message(STATUS "Leaving out the ${kernels} kernels: the compiler or the assembler is too old")
  endif()
endfunction()

file(GLOB_RECURSE simd CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kernels/simd
     kernels/simd/*.c)
# Those that depend on the dot product, or that those call.
set(quantized ${simd})
list(FILTER quantized INCLUDE REGEX
     "^(attention/many|blocks/|packed|tile|float_tile|group_terms|int8_encode|nibbles|wint2\\.c)")

set_source_files_properties(core/scratch.c PROPERTIES COMPILE_DEFINITIONS _DEFAULT_SOURCE) # madvise

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" MOEOPS_X86_64)
if(MOEOPS_X86_64)
  set(avx2 -mavx2 -mfma -mf16c)
  if(WIN32 AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # There gcc aligns the stack to 16 bytes, and spills to it as if that were 32 (its bug 54412).
    list(APPEND avx2 -Wa,-muse-unaligned-vector-move)
  endif()
  moeops_add_isa(avx2 FOLDER avx2 FILES install.c scatter.c SHARED ${simd} FLAGS ${avx2})
endif()
if(MOEOPS_X86_64 AND MOEOPS_AVXVNNI)
  moeops_check_isa(avxvnni MOEOPS_COMPILES_AVXVNNI "{vex} vpdpbusd %ymm0, %ymm0, %ymm0" -mavxvnni)
  if(MOEOPS_COMPILES_AVXVNNI)
    set_property(SOURCE kernels/backends.c APPEND PROPERTY COMPILE_DEFINITIONS MOE_WITH_AVXVNNI)
    moeops_add_isa(avxvnni FOLDER avxvnni FILES install.c SHARED ${quantized}
                   FLAGS ${avx2} -mavxvnni)
  endif()
endif()
if(MOEOPS_X86_64 AND MOEOPS_AVX512)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
  set_property(SOURCE kernels/backends.c APPEND PROPERTY COMPILE_DEFINITIONS MOE_WITH_AVX512)
  moeops_add_isa(avx512 FOLDER avx512 FILES install.c scatter.c SHARED ${simd} FLAGS ${avx512})
  moeops_add_isa(avx512_vbmi FOLDER avx512 FILES scatter_vbmi.c SHARED wint2.c packed_wint2.c
                 FLAGS ${avx512} -mavx512vbmi -mavx512vbmi2)
  moeops_add_isa(avx512_bf16 FOLDER avx512 SHARED dense.c FLAGS ${avx512} -mavx512bf16)
endif()

check_symbol_exists(__aarch64__ "" MOEOPS_AARCH64)
if(MOEOPS_AARCH64)
  set(tuning "")
  set(neon -march=armv8.2-a+dotprod)
  set(i8mm -march=armv8.2-a+dotprod+i8mm)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # Scheduling before it allocates registers, gcc hoists so many loads that the tiles spill.
    set(tuning -fno-schedule-insns)
  elseif(CMAKE_SYSTEM_NAME STREQUAL Darwin)
    # The baseline is the M1, which has the dot product, and more that -march would take away.
    set(neon "")
    set(i8mm -Xclang -target-feature -Xclang +i8mm)
  endif()
  moeops_add_isa(neon FOLDER neon FILES install.c scatter.c SHARED ${simd} FLAGS ${neon} ${tuning})
  moeops_check_isa(I8MM MOEOPS_COMPILES_I8MM "smmla v0.4s, v0.16b, v0.16b" ${i8mm})
  if(MOEOPS_COMPILES_I8MM)
    set_property(SOURCE kernels/neon/install.c APPEND PROPERTY COMPILE_DEFINITIONS MOE_WITH_I8MM)
    moeops_add_isa(neon_i8mm FOLDER neon SHARED tile.c FLAGS ${i8mm} ${tuning} -DMOE_I8MM)
  endif()
endif()

add_library(moeops ${sources})
add_library(moeops::moeops ALIAS moeops)

include(GNUInstallDirs)
target_include_directories(moeops
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
set_target_properties(moeops PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION 1
  C_VISIBILITY_PRESET hidden
  POSITION_INDEPENDENT_CODE ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_options(moeops PRIVATE ${strict_math} -fno-math-errno)
target_link_libraries(moeops PRIVATE m)
if(WIN32)
  set_target_properties(moeops PROPERTIES DEFINE_SYMBOL MOE_BUILDING_DLL)
endif()

if(APPLE)
  set(openmp_hint "brew install libomp, then add -DOpenMP_ROOT=$(brew --prefix libomp)")
else()
  set(openmp_hint "for clang on Debian: apt-get install libomp-dev")
endif()
if(MOEOPS_OPENMP)
  find_package(OpenMP COMPONENTS C)
  if(NOT OpenMP_C_FOUND)
    message(FATAL_ERROR "OpenMP was not found. Install it (${openmp_hint}), or build without it: "
                        "-DMOEOPS_OPENMP=OFF")
  endif()
  separate_arguments(openmp_flags NATIVE_COMMAND "${OpenMP_C_FLAGS}")
  set_source_files_properties(core/parallel.c PROPERTIES
    COMPILE_OPTIONS "${openmp_flags}" INCLUDE_DIRECTORIES "${OpenMP_C_INCLUDE_DIRS}")
  # By path and not by imported target, so that a C++-only project can link the static library.
  target_link_libraries(moeops PRIVATE ${OpenMP_C_LIBRARIES})
else()
  message(STATUS "Without OpenMP, moeops runs on one thread unless you give a context your own "
                 "(parallel_for or moe_team_run). For threads of its own, install OpenMP "
                 "(${openmp_hint}), and configure with -DMOEOPS_OPENMP=ON.")
endif()

if(MOEOPS_INSTALL)
  include(CMakePackageConfigHelpers)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/moeops)
  install(TARGETS moeops EXPORT moeops)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/moeops TYPE INCLUDE)
  install(EXPORT moeops NAMESPACE moeops:: FILE moeops-targets.cmake DESTINATION ${package_dir})
  write_basic_package_version_file(moeops-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES moeops-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/moeops-config-version.cmake
          DESTINATION ${package_dir})

  # The .pc file finds the prefix from its own place, so `cmake --install --prefix` works.
  file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN OpenMP_C_LIBRARIES " " pc_dependencies)
  if(BUILD_SHARED_LIBS)
    set(pc_private "${pc_dependencies} -lm")
  else()
    set(pc_public "${pc_dependencies} -lm")
  endif()
  configure_file(moeops.pc.in moeops.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/moeops.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
