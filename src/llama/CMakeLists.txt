if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(FATAL_ERROR "MOEOPS_LLAMA needs Linux, since the plug-in goes in through LD_PRELOAD.")
endif()
find_package(Threads REQUIRED)
include(GNUInstallDirs)

# The plug-in holds the library's own objects, but none of its OpenMP: preloaded, our runtime would
# displace the one that llama.cpp was built with.
file(GLOB sources CONFIGURE_DEPENDS graph/*.c host/*.c weights/*.c)
add_library(ggml-moeops MODULE ${sources}
  ../runtime/parallel.c "$<FILTER:$<TARGET_OBJECTS:moeops>,EXCLUDE,/runtime/parallel[.]c[.]o$>")
add_dependencies(ggml-moeops moeops)
target_link_libraries(ggml-moeops PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ggml-moeops PRIVATE
  LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The matcher compares with infinity.
target_compile_options(ggml-moeops PRIVATE ${strict_math})

add_executable(moeops-llama launcher/compare.c launcher/main.c launcher/preload.c)
add_dependencies(moeops-llama ggml-moeops)

foreach(target ggml-moeops moeops-llama)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ..)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endforeach()

if(SKBUILD)
  # Only this folder is sure to lie in one place, whatever the scheme that pip installs by.
  set(installed_folder .)
  install(TARGETS moeops-llama ggml-moeops DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  file(RELATIVE_PATH installed_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  if(MOEOPS_INSTALL)
    install(TARGETS moeops-llama ggml-moeops LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endif()
target_compile_definitions(moeops-llama PRIVATE INSTALLED_FOLDER="${installed_folder}")
