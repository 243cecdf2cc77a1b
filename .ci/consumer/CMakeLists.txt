# A user's project, built against the installed package.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C)

find_package(moeops 0.1 REQUIRED)
add_executable(with-cmake ../../examples/minimal.c)
target_link_libraries(with-cmake PRIVATE moeops::moeops)
