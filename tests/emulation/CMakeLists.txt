# Rebuilds the library for a CPU that it believes to have more than AVX2, and that needs no more.
set(features 0)
foreach(isa AVXVNNI AVX512)
  if(MOEOPS_EMULATE_${isa})
    if(MOEOPS_INSTALL OR MOEOPS_PYTHON OR NOT MOEOPS_${isa} OR NOT MOEOPS_X86_64)
      message(FATAL_ERROR "MOEOPS_EMULATE_${isa} is for tests alone. It needs x86-64, "
                          "-DMOEOPS_${isa}=ON, -DMOEOPS_INSTALL=OFF and -DMOEOPS_PYTHON=OFF")
    endif()
    string(APPEND features "|MOE_CPU_${isa}")
  endif()
endforeach()
string(REPLACE "MOE_CPU_AVX512"
       "MOE_CPU_AVX512F|MOE_CPU_AVX512|MOE_CPU_AVX512_VBMI|MOE_CPU_AVX512_BF16" features ${features})

get_target_property(sources moeops SOURCES)
foreach(source IN LISTS sources)
  cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src)
  get_source_file_property(flags ${source} TARGET_DIRECTORY moeops COMPILE_OPTIONS)
  if(MOEOPS_EMULATE_AVX512 AND flags MATCHES "-mavx512")
    # A flag such as -mavx512vbmi becomes -DEMULATE_avx512vbmi.
    list(TRANSFORM flags REPLACE "^-mavx512" "-DEMULATE_avx512")
    list(APPEND flags -Wno-psabi -include ${CMAKE_CURRENT_SOURCE_DIR}/avx512.h)
  elseif(MOEOPS_EMULATE_AVXVNNI AND flags MATCHES "-mavxvnni")
    list(REMOVE_ITEM flags -mavxvnni)
    list(APPEND flags -include ${CMAKE_CURRENT_SOURCE_DIR}/avxvnni.h)
  else()
    continue()
  endif()
  set_property(SOURCE ${source} TARGET_DIRECTORY moeops PROPERTY COMPILE_OPTIONS ${flags})
endforeach()

set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/runtime/cpu.c TARGET_DIRECTORY moeops
             APPEND PROPERTY COMPILE_DEFINITIONS moe_cpu_detect=moe_real_cpu_detect)
set_property(SOURCE cpu.c TARGET_DIRECTORY moeops
             PROPERTY COMPILE_DEFINITIONS "EMULATED_FEATURES=(${features})")
target_sources(moeops PRIVATE cpu.c)
