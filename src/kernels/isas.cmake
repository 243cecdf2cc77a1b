# Adds each ISA's kernels to `sources`, and declares them in isas.h.

# Compiles FILES of kernels/FOLDER, and the SHARED files and folders of kernels/simd, for one ISA.
# Its flags go on those files alone, so that the rest of the library runs on any CPU of its
# architecture. It writes moe_install_NAME, which calls the INSTALL of each file that has one.
function(moeops_add_isa name)
  cmake_parse_arguments(PARSE_ARGV 1 isa "" "FOLDER" "FILES;SHARED;FLAGS")
  set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/kernels)
  list(TRANSFORM isa_FILES PREPEND ${isa_FOLDER}/ OUTPUT_VARIABLE files)
  foreach(shared IN LISTS isa_SHARED)
    file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${kernels} ${kernels}/simd/${shared}/*.c)
    if(NOT found)
      set(found simd/${shared})
    endif()
    list(APPEND files ${found})
  endforeach()
  list(TRANSFORM files REPLACE "/[.]/" /)

  set(declarations "")
  set(calls "")
  foreach(file IN LISTS files)
    string(MAKE_C_IDENTIFIER moe_${name}_install_${file} install)
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name}/${file})
    file(CONFIGURE OUTPUT ${unit} CONTENT
         "#include \"kernels/${isa_FOLDER}/isa.h\"\n#include \"kernels/${file}\" // NOLINT\n")
    set_source_files_properties(${unit} PROPERTIES COMPILE_OPTIONS "${isa_FLAGS}"
      COMPILE_DEFINITIONS "MOE_ISA=${name};MOE_BASE_ISA=${isa_FOLDER};INSTALL=${install}")
    list(APPEND sources ${unit})
    file(STRINGS ${kernels}/${file} installs REGEX "^void INSTALL")
    if(installs)
      string(APPEND declarations "void ${install}(moe_kernels *kernels);\n")
      string(APPEND calls "    ${install}(kernels);\n")
    endif()
  endforeach()
  string(TOUPPER ${name} NAME)
  string(APPEND isas "#define MOE_WITH_${NAME}\n${declarations}"
                     "static void moe_install_${name}(moe_kernels *kernels) {\n${calls}}\n")
  set(isas "${isas}" PARENT_SCOPE)
  set(sources ${sources} PARENT_SCOPE)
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

set(isas "")
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" MOEOPS_X86_64)
if(MOEOPS_X86_64)
  set(avx2 -mavx2 -mfma -mf16c)
  if(WIN32 AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # There gcc aligns the stack to 16 bytes, and spills to it as if that were 32 (its bug 54412).
    list(APPEND avx2 -Wa,-muse-unaligned-vector-move)
  endif()
  moeops_add_isa(avx2 FOLDER avx2 FILES scatter.c tile.c SHARED . FLAGS ${avx2})
endif()
if(MOEOPS_X86_64 AND MOEOPS_AVXVNNI)
  moeops_check_isa(avxvnni MOEOPS_COMPILES_AVXVNNI "{vex} vpdpbusd %ymm0, %ymm0, %ymm0" -mavxvnni)
  if(MOEOPS_COMPILES_AVXVNNI)
    moeops_add_isa(avxvnni FOLDER avxvnni FILES tile.c FLAGS ${avx2} -mavxvnni
                   SHARED tile packed gguf wint2/in_place.c wint2/packed.c attention/many.c)
  endif()
endif()
if(MOEOPS_X86_64 AND MOEOPS_AVX512)
  set(avx512f ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq)
  set(avx512 ${avx512f} -mavx512vnni)
  moeops_add_isa(avx512f FOLDER avx512 SHARED float tile/float_tile.c attention FLAGS ${avx512f})
  moeops_add_isa(avx512 FOLDER avx512 FILES scatter.c tile.c FLAGS ${avx512}
                 SHARED tile packed gguf wint2 rows attention/many.c)
  moeops_add_isa(avx512_vbmi FOLDER avx512 FILES scatter_vbmi.c
                 SHARED wint2/in_place.c wint2/packed.c packed/grids.c gguf/grids
                 FLAGS ${avx512} -mavx512vbmi -mavx512vbmi2)
  moeops_add_isa(avx512_bf16 FOLDER avx512 SHARED float/dense.c FLAGS ${avx512} -mavx512bf16)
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
  moeops_add_isa(neon FOLDER neon FILES scatter.c tile.c SHARED . FLAGS ${neon} ${tuning})
  moeops_check_isa(I8MM MOEOPS_COMPILES_I8MM "smmla v0.4s, v0.16b, v0.16b" ${i8mm})
  if(MOEOPS_COMPILES_I8MM)
    moeops_add_isa(neon_i8mm FOLDER neon FILES tile_i8mm.c FLAGS ${i8mm} ${tuning})
  endif()
endif()

file(CONFIGURE OUTPUT isas.h CONTENT "${isas}")
set_source_files_properties(kernels/backends.c PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
