file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     api/*.c core/*.c formats/*.c ops/*.c quantize/*.c reference/*.c runtime/*.c
     kernels/portable/*.c)
list(APPEND sources kernels/backends.c kernels/grids.c kernels/grid_planes.c)
include(kernels/isas.cmake)

# Only these call the operating system.
file(GLOB runtime runtime/*.c)
set_source_files_properties(${runtime} PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)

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
# As a flag and not as an imported target, like OpenMP below.
target_link_libraries(moeops PRIVATE m -pthread)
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
  set_source_files_properties(runtime/parallel.c PROPERTIES
    COMPILE_OPTIONS "${openmp_flags}" INCLUDE_DIRECTORIES "${OpenMP_C_INCLUDE_DIRS}")
  # By path and not by imported target, so that a C++-only project can link the static library.
  target_link_libraries(moeops PRIVATE ${OpenMP_C_LIBRARIES})
else()
  message(STATUS "Without OpenMP, moeops starts threads of its own. To share a host's OpenMP "
                 "threads, install it (${openmp_hint}), and configure with -DMOEOPS_OPENMP=ON.")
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
    set(pc_private "${pc_dependencies} -lm -pthread")
  else()
    set(pc_public "${pc_dependencies} -lm -pthread")
  endif()
  configure_file(moeops.pc.in moeops.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/moeops.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
